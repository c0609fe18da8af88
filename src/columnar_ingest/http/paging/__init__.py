"""Ways to page. Each yields requests and steers by what came back, so none does any I/O."""

from columnar_ingest.http.paging.base import Paging
from columnar_ingest.http.paging.pagers import Cursor, LinkHeader, NextLink, Offset, PageNumber
from columnar_ingest.http.signs import Header

__all__ = ["Cursor", "Header", "LinkHeader", "NextLink", "Offset", "PageNumber", "Paging"]
