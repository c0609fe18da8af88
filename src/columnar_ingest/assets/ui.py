"""Dagster's web UI, with each maker as a code location of its own, so that a broken one stops no other."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from columnar_ingest.assets.instance import dagster_home, open_instance
from columnar_ingest.errors import ConfigurationError
from columnar_ingest.pipeline.pipeline import load_pipelines, registered
from columnar_ingest.store.blobs import STORE_SETTING, Location
from columnar_ingest.store.partitions import Partitions

_DEMO = "audi_demo"
_FROM_REGISTRY = "from columnar_ingest.pipeline.pipeline import load_pipelines\npipelines = load_pipelines({!r})\n"
_FROM_DEMO = "from columnar_ingest.demo import demo_pipeline\npipelines = [demo_pipeline()]\n"
_DEFINE = "from columnar_ingest.assets import definitions\ndefs = definitions(*pipelines)\n"


def prepare(specs: Sequence[str], store: Location | None, port: int) -> Callable[[], NoReturn]:
    """Calling the result makes this process Dagster's web server and daemon."""
    if find_spec("dagster_webserver") is None:
        raise ConfigurationError('The UI is an extra. In the checkout, run: pip install ".[ui]"')
    partitions = Partitions(store)
    home = dagster_home(partitions)
    open_instance(home).dispose()
    workspace = write_workspace(home / "workspace", locations(specs, partitions))
    environment = os.environ | {"DAGSTER_HOME": str(home), STORE_SETTING: partitions.location}
    arguments = ["-m", "dagster", "dev", "--workspace", str(workspace), "--host", "127.0.0.1", "--port", str(port)]
    return lambda: os.execve(sys.executable, [sys.executable, *arguments], environment)


def locations(specs: Sequence[str], partitions: Partitions) -> dict[str, str]:
    """Each code location's name, and the source that loads its `pipelines`."""
    named = {
        "_".join(dict.fromkeys(one.name.replace("/", "_") for one in load_pipelines(spec))): _FROM_REGISTRY.format(
            str(Path(spec).resolve()) if spec.endswith(".py") else spec
        )
        for spec in specs
    }
    if named:
        return named
    makers = {oem: _FROM_REGISTRY.format(oem) for oem in (name.partition("/")[0] for name in registered())}
    return makers | ({_DEMO: _FROM_DEMO} if partitions.listing(_DEMO) else {})


def write_workspace(folder: Path, sources: dict[str, str]) -> Path:
    folder.mkdir(exist_ok=True)
    entries = []
    for name, source in sources.items():
        file = folder / f"location_{name}.py"
        file.write_text(source + _DEFINE, encoding="utf-8")
        entries.append({"python_file": {"relative_path": file.name, "attribute": "defs", "location_name": name}})
    (folder / "workspace.yaml").write_text(json.dumps({"load_from": entries}))
    return folder / "workspace.yaml"
