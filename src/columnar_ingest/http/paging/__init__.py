"""Ways to page. Each is a generator that yields requests and is sent what came back, so none does any I/O."""

from columnar_ingest.http.paging.base import Header, Paging
from columnar_ingest.http.paging.chained import Cursor, LinkHeader, NextLink
from columnar_ingest.http.paging.indexed import Offset, PageNumber

__all__ = ["Cursor", "Header", "LinkHeader", "NextLink", "Offset", "PageNumber", "Paging"]
