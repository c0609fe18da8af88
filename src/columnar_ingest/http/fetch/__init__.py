"""Every page of every query, with a verdict on whether anything is missing."""

from columnar_ingest.http.fetch.empty import NoMatch, PastEnd
from columnar_ingest.http.fetch.events import Page, QueryResult
from columnar_ingest.http.fetch.run import Fetch, fetch

__all__ = ["Fetch", "NoMatch", "Page", "PastEnd", "QueryResult", "fetch"]
