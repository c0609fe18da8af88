"""Copy catalogues out of APIs, and know whether each copy is whole.

The names are imported when first used, so that `import columnar_ingest` costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from columnar_ingest.analysis.store import Store
    from columnar_ingest.errors import IngestError
    from columnar_ingest.frames.extract import path
    from columnar_ingest.http import (
        Cursor,
        Header,
        LinkHeader,
        NextLink,
        NoMatch,
        Offset,
        PageNumber,
        PastEnd,
        Request,
        Retry,
        Throttle,
        distributed_throttle,
    )
    from columnar_ingest.pipeline.entity import Entity, ForeignKey, Overlap, Transform
    from columnar_ingest.pipeline.entity_checks import Check
    from columnar_ingest.pipeline.pipeline import Pipeline
    from columnar_ingest.raw.source import Match, Source
    from columnar_ingest.verdict import Verdict

__all__ = [
    "Check",
    "Cursor",
    "Entity",
    "ForeignKey",
    "Header",
    "IngestError",
    "LinkHeader",
    "Match",
    "NextLink",
    "NoMatch",
    "Offset",
    "Overlap",
    "PageNumber",
    "PastEnd",
    "Pipeline",
    "Request",
    "Retry",
    "Source",
    "Store",
    "Throttle",
    "Transform",
    "Verdict",
    "distributed_throttle",
    "path",
]

_HOMES = dict.fromkeys(__all__, "http") | {
    "Check": "pipeline.entity_checks",
    "Entity": "pipeline.entity",
    "ForeignKey": "pipeline.entity",
    "IngestError": "errors",
    "Match": "raw.source",
    "Overlap": "pipeline.entity",
    "Pipeline": "pipeline.pipeline",
    "Source": "raw.source",
    "Store": "analysis.store",
    "Transform": "pipeline.entity",
    "Verdict": "verdict",
    "path": "frames.extract",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            from columnar_ingest.errors import nearest

            raise AttributeError(f"columnar_ingest has no {name!r}. {nearest(name, __all__)}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
