"""The raw tier: landing a day, judging it again, importing captures, and its two checks."""

from columnar_ingest.pipeline.raw.capture import ImportReport, import_capture
from columnar_ingest.pipeline.raw.checks import observation, raw_checks
from columnar_ingest.pipeline.raw.har import capture_days
from columnar_ingest.pipeline.raw.landing import Progress, land, land_nothing
from columnar_ingest.pipeline.raw.rejudging import rejudge

__all__ = [
    "ImportReport",
    "Progress",
    "capture_days",
    "import_capture",
    "land",
    "land_nothing",
    "observation",
    "raw_checks",
    "rejudge",
]
