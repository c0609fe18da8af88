"""The released names of the evidence, for subclasses of `Paging` that import them."""

from columnar_ingest.http.evidence import PageEvidence as Seen
from columnar_ingest.http.evidence import Pass as Trail

__all__ = ["Seen", "Trail"]
