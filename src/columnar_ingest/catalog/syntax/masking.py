"""Keeping a credential that a packed feed echoes out of raw, from where a later mapping would load it."""

import bz2
import copy
import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from columnar_ingest.catalog.syntax.base import Findings
from columnar_ingest.catalog.syntax.messages import remarks_length, tells_of_error
from columnar_ingest.catalog.syntax.workbook import XLS
from columnar_ingest.catalog.syntax.wrappings import (
    BZIP2,
    GZIP,
    MAX_LAYERS,
    ZIP,
    Unpacker,
    after_zip,
    open_zip,
    plain_end,
)
from columnar_ingest.errors import InputError, LimitError
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Response
from columnar_ingest.http.redaction import is_distinctive, scrub, scrub_body

# What stands for the rest of a file that was cut or damaged, which must not become whole.
_CUT_BZIP2, _DAMAGE = b"BZh91AY&SY", b"\x07damaged"


def without_credentials(feed: Response, limits: Limits) -> Response:
    """A feed that has one inside its wrappings is packed anew. Text, plain or in gzip, is masked when it is stored."""
    secrets = [*filter(is_distinctive, feed.secrets)]
    if not secrets or not _is_packed(feed.body):
        return feed
    masker = _Masker(secrets, Unpacker(len(feed.body), Findings(), limits))
    with suppress(InputError, LimitError):  # what cannot be opened is refused when it is mapped
        return replace(feed, body=masker.masked(feed.body, MAX_LAYERS + 1))
    return feed


def _is_packed(body: bytes) -> bool:
    if body.startswith(GZIP):
        with suppress(zlib.error):
            body = zlib.decompressobj(wbits=31).decompress(body[: 2**17], 16)
    return body.startswith((GZIP, XLS, *ZIP)) or BZIP2.match(body) is not None


@dataclass
class _Masker:
    secrets: Sequence[str]
    unpacker: Unpacker
    _inflated: int = 0

    def masked(self, body: bytes, layers: int) -> bytes:
        """`body` as it is, unless it has a secret."""
        if body.startswith(XLS):
            return self._old_workbook(body)
        if layers and body.startswith(ZIP):
            return self._archive(body, layers)
        if layers and (body.startswith(GZIP) or BZIP2.match(body)):
            return self._stream(body, layers)
        return scrub_body(body, self.secrets)

    def _old_workbook(self, body: bytes) -> bytes:
        """Its records state their lengths, so the mask is as long as the secret."""
        for secret in self.secrets:
            for encoding in ("latin-1", "utf-16-le"):
                body = body.replace(secret.encode(encoding, "replace"), ("*" * len(secret)).encode(encoding))
        return body

    def _stream(self, body: bytes, layers: int) -> bytes:
        is_gzip = body.startswith(GZIP)
        content, fault = self.unpacker.inflated(body, self.unpacker.gunzip if is_gzip else self.unpacker.bunzip)
        if (masked := self.masked(self._counted(content), layers - 1)) == content:
            return body
        end, is_cut = b"", isinstance(fault, EOFError)
        if fault and tells_of_error(plain_end(body).decode(errors="ignore")):
            end, is_cut = b"\0" + plain_end(body), True
        elif fault and not is_cut and not remarks_length(body):
            end = _DAMAGE
        if not is_gzip:
            return bz2.compress(masked) + _CUT_BZIP2 * is_cut + end
        packer = zlib.compressobj(1, wbits=31)
        return packer.compress(masked) + packer.flush(zlib.Z_SYNC_FLUSH if is_cut else zlib.Z_FINISH) + end

    def _archive(self, body: bytes, layers: int) -> bytes:
        archive, inflated = open_zip(body), self._inflated
        if not any(is_changed for _, _, is_changed in self._members(archive, len(body), layers)):
            return body
        file, self._inflated = io.BytesIO(), inflated
        with zipfile.ZipFile(file, "w") as anew:
            for info, content, _ in self._members(archive, len(body), layers):
                anew.writestr(info, content, zipfile.ZIP_DEFLATED, 1)
        return file.getvalue() + after_zip(body, archive)

    def _members(
        self, archive: zipfile.ZipFile, packed: int, layers: int
    ) -> Iterator[tuple[zipfile.ZipInfo, bytes, bool]]:
        """Each masked, and whether that changed it. One that cannot be read is empty."""
        for info in archive.infolist():
            content = masked = b""
            with suppress(InputError, LimitError):
                content = masked = self.unpacker.read(archive, info, packed=packed)
                masked = self.masked(content, layers - 1)
            self._counted(content)
            renamed = copy.copy(info)
            renamed.filename, renamed.extra = scrub(info.filename, self.secrets), b""
            yield renamed, masked, masked != content or renamed.filename != info.filename

    def _counted(self, content: bytes) -> bytes:
        self._inflated += len(content)
        self.unpacker.limits.check_inflation(self._inflated, self.unpacker.size)
        return content
