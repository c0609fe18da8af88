"""A store in an S3-compatible bucket. Credentials, region and endpoint come from the usual AWS settings."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.exceptions import BotoCoreError, ClientError

from columnar_ingest.errors import ConfigurationError, ConflictError, StoreError
from columnar_ingest.store.blobs import Blob

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from mypy_boto3_s3.type_defs import CompletedPartTypeDef

PART_BYTES = 64 * 2**20
_LOST_RACE = {"PreconditionFailed", "412", "ConditionalRequestConflict"}


class S3Blobs:
    def __init__(self, url: str) -> None:
        self.location = url.rstrip("/")
        self.bucket, _, prefix = url.removeprefix("s3://").rstrip("/").partition("/")
        if not self.bucket:
            raise ConfigurationError(f"The store {url!r} names no bucket. Write s3://bucket/prefix.")
        self.prefix = f"{prefix}/" if prefix else ""
        self.client = boto3.Session().client("s3")

    def scan_options(self) -> dict[str, str]:
        meta = self.client.meta
        options = {"aws_region": "us-east-1" if meta.region_name == "aws-global" else meta.region_name}
        if not meta.endpoint_url.endswith(".amazonaws.com"):
            options |= {"aws_endpoint_url": meta.endpoint_url, "aws_allow_http": "true"}
        return options

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="columnar-ingest-") as folder:
            yield Path(folder)

    def open(self, path: str) -> Blob | None:
        with self.explained(path):
            try:
                head = self.client.head_object(**self.address(path))
            except ClientError as error:
                if _code(error) in ("404", "NoSuchKey"):
                    return None
                raise
        version = _RangeReader(self, path, head["ETag"], head["ContentLength"])
        return Blob(io.BufferedReader(version, 2**16), head["ETag"])

    def put(self, path: str, file: Path) -> None:
        self._upload(path, file, {})

    def swap(self, path: str, file: Path, *, tag: str | None, keep_as: str | None) -> None:
        if keep_as and tag:
            with self.explained(path):
                source = self.address(path)
                self.client.copy(source, self.bucket, self.prefix + keep_as, ExtraArgs={"CopySourceIfMatch": tag})
        self._upload(path, file, {"IfMatch": tag} if tag else {"IfNoneMatch": "*"})

    def list(self, folder: str) -> list[str]:
        if folder:
            return sorted(item["Key"].removeprefix(self.prefix) for item in self._listing(f"{folder}/", "Contents"))
        tops = [item["Prefix"].removeprefix(self.prefix) for item in self._listing("", "CommonPrefixes", Delimiter="/")]
        return [path for top in tops if not top.startswith("_") for path in self.list(top.rstrip("/") or "/")]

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
        except (ClientError, BotoCoreError, Boto3Error) as error:
            if isinstance(error, ClientError) and _code(error) in _LOST_RACE:
                raise ConflictError(f"Another run replaced {self.location}/{path} meanwhile. Try again.") from error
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


class _RangeReader(io.RawIOBase):
    """Ranged reads that fail, and do not mix two versions, if the object is replaced between them."""

    def __init__(self, blobs: S3Blobs, path: str, tag: str, size: int) -> None:
        self._blobs, self._path, self._tag, self._size = blobs, path, tag, size
        self._position = 0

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
        last = min(self._position + count, self._size) - 1
        if last < self._position:
            return b""
        with self._blobs.explained(self._path):
            answer = self._blobs.client.get_object(
                **self._blobs.address(self._path), IfMatch=self._tag, Range=f"bytes={self._position}-{last}"
            )
            data = answer["Body"].read()
        self._position += len(data)
        return data


def _code(error: ClientError) -> str:
    return error.response.get("Error", {}).get("Code", "")
