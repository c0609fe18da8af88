"""One HTML page about a store. It has no script and loads nothing, so it can be mailed or archived."""

from columnar_ingest.report.page import write_report

__all__ = ["write_report"]
