"""Ways to page. Each is a generator that yields requests and is sent what came back, so none does any I/O."""

from columnar_ingest.http.paging.base import Paging
from columnar_ingest.http.paging.pagers import Cursor, LinkHeader, NextLink, Offset, PageNumber
from columnar_ingest.http.signs import Header

__all__ = ["Cursor", "Header", "LinkHeader", "NextLink", "Offset", "PageNumber", "Paging"]
