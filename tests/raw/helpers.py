import json
from datetime import date

import orjson

from columnar_ingest.http import Request
from columnar_ingest.pipeline.checks import Subject, completeness, fetch_attempts
from columnar_ingest.raw.capture import import_capture
from columnar_ingest.raw.landing import land
from columnar_ingest.raw.rebuild import rebuild
from columnar_ingest.raw.source import Source
from columnar_ingest.store.partitions import Partitions
from tests.http.fetch.helpers import COUNTED, OFFSET

KEY, DATE = "acme/us/raw/cars", date(2026, 3, 1)


def cars(url, groups=None, **options):
    requests = [Request(url, params={"group": group}) for group in groups or [None]]
    return Source("cars", requests, **({"paging": OFFSET} | COUNTED | options))


def entry(url, body, status=200, *, method=None, sent=None, at="2026-03-01T12:00:00.000Z", headers=(), answered=()):
    def pairs(mapping):
        return [{"name": name, "value": value} for name, value in dict(mapping).items()]

    request = {"method": method or ("POST" if sent else "GET"), "url": url, "headers": pairs(headers)}
    request |= {"postData": {"text": json.dumps(sent)}} if sent else {}
    content = {"size": 9} if body is None else {"text": body if isinstance(body, str) else json.dumps(body)}
    response = {"status": status, "headers": pairs(answered), "content": content}
    return {"startedDateTime": at, "time": 20.5, "request": request, "response": response}


def write_har(folder, entries, encode=bytes):
    file = folder / f"{len(list(folder.glob('*.har')))}.har"
    file.write_bytes(encode(json.dumps({"log": {"pages": [{"id": 1}], "entries": entries}}).encode()))
    return file


def in_group(group):
    return lambda request: request.params.get("group") == str(group)


def groups_asked(origin):
    """The groups asked for since the last call."""
    groups = {request.params.get("group") for request in origin.requests}
    origin.requests.clear()
    return groups


class Day:
    """One raw partition."""

    def __init__(self, store, key=KEY):
        self.store, self.key, self.partitions = store, key, Partitions(store)

    def land(self, source, inputs=None, **options):
        return land(source, source.build_requests(), self.partitions, self.key, DATE, inputs=inputs or {}, **options)

    def rebuild(self, source, inputs=None, **options):
        return rebuild(source, self.partitions, self.key, DATE, inputs=inputs or {}, **options)

    def take(self, source, *files):
        return import_capture({self.key: source}, files, self.partitions, DATE)

    @property
    def footer(self):
        return self.partitions.footer(self.key, DATE)

    @property
    def rows(self):
        with self.partitions.open(self.key, DATE) as partition:
            return partition.read()

    @property
    def checks(self):
        subject = Subject(self.partitions, self.key, DATE, self.partitions.footer(self.key, DATE))
        return {check.name: check.compute(subject) for check in (fetch_attempts, completeness)}

    @property
    def journal(self):
        return self.partitions.blobs.list("_journal")

    def table(self, name):
        return self.partitions.table(self.key, DATE, self.footer, name)

    def ids(self, records="items"):
        return [car["id"] for body in self.rows["body"] for car in orjson.loads(body).get(records, ())]

    def versions(self):
        """How many superseded or set-aside versions are kept."""
        return sum(path.endswith("/data.parquet") for path in self.partitions.blobs.list("_meta"))

    def files(self):
        return {path: path.read_bytes() for path in self.store.rglob("*.parquet")}

    def holds(self, text):
        """Whether `text` is anywhere in the partition, its tables or its checks."""
        tables = [self.rows, self.table("attempts"), self.table("queries")]
        return text in repr([self.footer, self.checks, *(table.rows() for table in tables)])
