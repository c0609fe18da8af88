"""Finding pipelines by name or in a file."""

import runpy
import sys
from importlib.metadata import entry_points
from pathlib import Path

from columnar_ingest.errors import ConfigurationError, DeclarationError, nearest
from columnar_ingest.pipeline.pipeline import Pipeline

GROUP = "columnar_ingest.pipelines"


class UnknownPipelineError(ConfigurationError):
    """No pipeline has this name, or there is no such file."""


def registered() -> list[str]:
    """The `oem/market` of every installed pipeline. None is imported, so a broken one stops no other."""
    return sorted(entry_points(group=GROUP).names)


def load_pipelines(spec: str) -> list[Pipeline]:
    """The pipelines of a registered `oem/market`, of a bare `oem`, or of a Python file that defines `pipeline`."""
    if spec.endswith(".py"):
        return [_from_file(Path(spec))]
    names = [name for name in registered() if spec in (name, name.partition("/")[0])]
    if not names:
        known = {part for name in registered() for part in (name, name.partition("/")[0])}
        raise UnknownPipelineError(f"There is no pipeline {spec!r}. {nearest(spec, known)} A .py file also works.")
    return [_checked(entry_points(group=GROUP)[name].load(), f"The entry point {name}") for name in names]


def _from_file(file: Path) -> Pipeline:
    if not file.is_file():
        raise UnknownPipelineError(f"There is no file {file}.")
    folder = str(file.resolve().parent)
    if folder not in sys.path:  # so that it can import its neighbours
        sys.path.append(folder)
    return _checked(runpy.run_path(str(file)).get("pipeline"), f"`pipeline` in {file}")


def _checked(found: object, what: str) -> Pipeline:
    if not isinstance(found, Pipeline):
        is_now = "is not defined" if found is None else f"is a {type(found).__name__}"
        raise DeclarationError(f"{what} must be a columnar_ingest.Pipeline, and {is_now}.")
    return found
