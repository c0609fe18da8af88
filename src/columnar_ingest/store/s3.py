"""A store in an S3-compatible bucket. Credentials, region and endpoint come from the usual AWS settings."""

import io
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    IncompleteReadError,
    ReadTimeoutError,
    ResponseStreamingError,
)
from botocore.session import get_session
from botocore.utils import parse_timestamp
from urllib3.exceptions import HTTPError, SSLError

from columnar_ingest.errors import ConfigurationError, ConflictError, StoreError
from columnar_ingest.store import layout
from columnar_ingest.store.blobs import Blob, Listing, Names, StoredFile

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from botocore.response import StreamingBody
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef, GetObjectOutputTypeDef

PART_BYTES = 64 * 2**20
TIMEOUT = 30.0
READ_ATTEMPTS = 4
_FIRST_PAUSE = 0.1
_PIECE_BYTES = 2**20
_TAIL_BYTES = 2**16
_CONNECTIONS = 32
_CUT = (IncompleteReadError, ResponseStreamingError, ReadTimeoutError, SSLError)
# We ask only for bytes that the object had, so a range is invalid only if a shorter one has replaced it.
_LOST_RACE = {"PreconditionFailed", "412", "ConditionalRequestConflict", "InvalidRange"}


class S3Blobs:
    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
        self.bucket, _, prefix = url.removeprefix("s3://").rstrip("/").partition("/")
        if not self.bucket:
            raise ConfigurationError(f"The store {url!r} names no bucket. Write s3://bucket/prefix.")
        self.prefix = f"{prefix}/" if prefix else ""
        config = Config(connect_timeout=TIMEOUT, read_timeout=TIMEOUT, max_pool_connections=_CONNECTIONS)
        with self.explained(""):
            session = get_session()
            session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_time)
            self.client = boto3.Session(botocore_session=session).client("s3", config=config)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """A lazy frame that is sent to another process connects anew."""
        return S3Blobs, (self.location,)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="columnar-ingest-") as folder:
            yield Path(folder)

    def open(self, path: str) -> Blob | None:
        found = self.find(path)
        return Blob(io.BufferedReader(found.open(), _TAIL_BYTES), found.tag) if found else None

    def find(self, path: str) -> "S3Object | None":
        """The object as it is now. One request tells its version and brings its end, where Parquet's footer is."""
        with self.explained(path):
            try:
                answer = self.get(path, Range=f"bytes=-{_TAIL_BYTES}")
            except ClientError as error:
                if _code(error) in ("404", "NoSuchKey"):
                    return None
                if _code(error) != "InvalidRange":
                    raise
                answer = self.get(path)  # it is empty
        size = int(answer.get("ContentRange", "").rpartition("/")[2] or answer["ContentLength"])
        tail = b""
        with closing(answer["Body"]) as body, suppress(*_CUT):  # `read` then asks for it again
            tail = body.read()
        return S3Object(self, path, answer["ETag"], size, tail if len(tail) >= min(size, _TAIL_BYTES) else b"")

    def get(self, path: str, **options: Any) -> "GetObjectOutputTypeDef":
        """boto3 reads the body of an error, such as a 404, outside its retries, so one that stalls is retried here."""
        for failures in range(READ_ATTEMPTS - 1):
            with suppress(HTTPError):
                return self.client.get_object(**self.address(path), **options)
            time.sleep(_FIRST_PAUSE * 2**failures)
        return self.client.get_object(**self.address(path), **options)

    def put(self, path: str, file: Path) -> None:
        self._upload(path, file, {})

    def swap(self, path: str, file: Path, *, tag: str | None, keep_as: str | None) -> None:
        if keep_as and tag:
            with self.explained(path):
                source = self.address(path)
                self.client.copy(source, self.bucket, self.prefix + keep_as, ExtraArgs={"CopySourceIfMatch": tag})
        self._upload(path, file, {"IfMatch": tag} if tag else {"IfNoneMatch": "*"})

    def list(self, folder: str, between: Names | None = None) -> list[str]:
        if between:
            first, last = (f"{self.prefix}{folder}/{name}/" for name in between)
            keys = (item["Key"] for item in self._listing(f"{folder}/", "Contents", StartAfter=first))
            return [key.removeprefix(self.prefix) for key in takewhile(lambda key: key[: len(last)] <= last, keys)]
        if folder:
            return sorted(item["Key"].removeprefix(self.prefix) for item in self._listing(f"{folder}/", "Contents"))
        tops = [item["Prefix"].removeprefix(self.prefix) for item in self._listing("", "CommonPrefixes", Delimiter="/")]
        return [path for top in tops if not top.startswith("_") for path in self.list(top.rstrip("/") or "/")]

    def days(self, folder: str) -> Listing:
        found: Listing = {}
        for key, day in filter(None, map(layout.partition_at, self.list(folder))):
            found.setdefault(key, []).append(day)
        return found

    def files(self, folder: str) -> Sequence[StoredFile]:
        return [
            StoredFile(item["Key"].removeprefix(self.prefix), item["Size"], item["LastModified"])
            for item in self._listing(f"{folder}/", "Contents")
        ]

    def delete_if_empty(self, folder: str) -> None:
        pass

    def delete(self, path: str) -> None:
        with self.explained(path):
            for doomed in self.list(path) or [path]:
                self.client.delete_object(**self.address(doomed))

    def address(self, path: str) -> Any:
        return {"Bucket": self.bucket, "Key": self.prefix + path}

    @contextmanager
    def explained(self, path: str) -> Iterator[None]:
        try:
            yield
        except (ClientError, BotoCoreError, Boto3Error, HTTPError) as error:
            if isinstance(error, ClientError) and _code(error) in _LOST_RACE:
                raise _replaced(f"{self.location}/{path}") from error
            raise StoreError(f"Cannot use {self.location}/{path}: {error}") from error

    def _listing(self, folder: str, part: str, **options: Any) -> Iterator[Any]:
        with self.explained(folder):
            pages: Any = self.client.get_paginator("list_objects_v2")
            for page in pages.paginate(Bucket=self.bucket, Prefix=self.prefix + folder, **options):
                yield from page.get(part, [])

    def _upload(self, path: str, file: Path, condition: dict[str, Any]) -> None:
        # boto3's managed upload takes no condition, and a single put stops at 5 GB.
        address = self.address(path)
        with self.explained(path), file.open("rb") as content:
            if file.stat().st_size <= PART_BYTES:
                self.client.put_object(**address, Body=content, **condition)
            else:
                address["UploadId"] = self.client.create_multipart_upload(**address)["UploadId"]
                try:
                    parts: list[CompletedPartTypeDef] = []
                    while chunk := content.read(PART_BYTES):
                        sent = self.client.upload_part(**address, PartNumber=len(parts) + 1, Body=chunk)
                        parts.append({"PartNumber": len(parts) + 1, "ETag": sent["ETag"]})
                    self.client.complete_multipart_upload(**address, MultipartUpload={"Parts": parts}, **condition)
                except BaseException:
                    self.client.abort_multipart_upload(**address)
                    raise
        file.unlink()


@dataclass(frozen=True)
class S3Object:
    """One version of an object. Once it is replaced, reading it fails, and never gives bytes of the next."""

    blobs: S3Blobs
    path: str
    tag: str
    size: int
    tail: bytes = field(repr=False)

    @property
    def uri(self) -> str:
        return f"{self.blobs.location}/{self.path}"

    def open(self, ahead: range = range(0)) -> io.RawIOBase:
        """A file in which each read is a request, but for those within `ahead`, which is fetched now."""
        return _RangeReader(self, ahead)

    def read(self, start: int, stop: int) -> bytes:
        """boto3 tries again only until the body begins, so the rest of one that is cut or stalls is asked for here."""
        if start >= (held := self.size - len(self.tail)):
            return self.tail[start - held : stop - held]
        pieces: list[bytes] = []
        failures = 0
        with self.blobs.explained(self.path):
            while (position := start + sum(map(len, pieces))) < stop:
                with closing(self._body(position, stop)) as body:
                    try:
                        while piece := body.read(_PIECE_BYTES):
                            pieces.append(piece)
                        if (came := start + sum(map(len, pieces))) > stop:
                            raise StoreError(f"Cannot use {self.uri}: the endpoint does not honour Range.")
                        if came < stop:  # the answer did not state its length
                            raise IncompleteReadError(actual_bytes=came - position, expected_bytes=stop - position)
                    except _CUT:
                        if (failures := failures + 1) == READ_ATTEMPTS:
                            raise
                        time.sleep(_FIRST_PAUSE * 2 ** (failures - 1))
        return b"".join(pieces)

    def _body(self, start: int, stop: int) -> "StreamingBody":
        answer = self.blobs.get(self.path, IfMatch=self.tag, Range=f"bytes={start}-{stop - 1}")
        if answer.get("ETag", self.tag) != self.tag:  # not every endpoint honours If-Match
            answer["Body"].close()
            raise _replaced(self.uri)
        return answer["Body"]


class _RangeReader(io.RawIOBase):
    def __init__(self, version: S3Object, ahead: range = range(0)) -> None:
        self._version, self._size, self._position = version, version.size, 0
        self._ahead, self._held = ahead, version.read(ahead.start, min(ahead.stop, version.size))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self._read(self._size)

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._read(len(view))
        view[: len(data)] = data
        return len(data)

    def _read(self, count: int) -> bytes:
        start, stop = self._position, min(self._position + count, self._size)
        if start in self._ahead and stop <= self._ahead.stop:
            data = self._held[start - self._ahead.start : stop - self._ahead.start]
        else:
            data = self._version.read(start, stop)
        self._position += len(data)
        return data


def _time(text: str) -> datetime:
    """botocore's own parser takes most of the time of a listing."""
    try:
        return datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return parse_timestamp(text)


def _replaced(uri: str) -> ConflictError:
    return ConflictError(f"Another run replaced {uri} meanwhile. Try again.")


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
