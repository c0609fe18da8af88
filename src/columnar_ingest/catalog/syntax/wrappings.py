"""gzip, bzip2 and ZIP around a feed, in any order. All is unpacked in memory, and within the flow's limits."""

import bz2
import copy
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from columnar_ingest.catalog.syntax.base import Findings, listing
from columnar_ingest.catalog.syntax.messages import WINDOW, remarks_length, report_error, tells_of_error
from columnar_ingest.errors import InputError, LimitError
from columnar_ingest.http.limits import Limits

MAX_LAYERS = 4
GZIP, ZIP = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06")
BZIP2 = re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)")
WORKBOOK_PART = "xl/workbook.xml"

_STEP = 2**20
_LAST_RECORD = 22
# Compressed data has a control character every ten bytes or so.
_PLAIN_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1f]*")
_NO_FEED = re.compile(
    r"(?:^|/)(?:__MACOSX/|\.[^./]|~\$"
    r"|(?:read[ _-]?me|lies[ _-]?mich|lisez[ _-]?moi|licen[cs]e|changelog)(?![a-z])[^/]*$)"
    r"|\.(?:jpe?g|png|gif|webp|avif|bmp|tiff?|svg|ico|heic|eps|psd|mp4|mov|pdf|docx?|rtf|odt|pptx?|html?|md|css|js"
    r"|xsd|xslt?|dtd|md5|sha\d*|sig|asc|log|ini|db|url|lnk|nfo)$",
    re.IGNORECASE,
)
_OTHER_DOCUMENTS = {
    "xl/workbook.bin": "a binary Excel workbook (.xlsb)",
    "META-INF/manifest.xml": "an OpenDocument file (.ods)",
    "Index/Document.iwa": "a document of Apple's Numbers",
    "word/document.xml": "a Word document",
}


@dataclass
class Unpacker:
    """Takes the wrappings off one feed, of which `size` bytes came. Inflation is counted against those."""

    size: int
    findings: Findings
    limits: Limits
    layers: list[str] = field(default_factory=list)

    def unwrapped(self, body: bytes, member: str | None) -> bytes:
        """Text or a workbook. `member` picks a file of an archive."""
        while len(self.layers) <= MAX_LAYERS:
            if body.startswith(GZIP):
                body = self._decompressed(body, "gzip", self.gunzip)
            elif BZIP2.match(body):
                body = self._decompressed(body, "bzip2", self.bunzip)
            elif body.startswith(ZIP):
                archive = open_zip(body)
                if tells_of_error(said := after_zip(body, archive).decode(errors="ignore")):
                    report_error(said, self.findings)
                if WORKBOOK_PART in archive.namelist():
                    return body
                info, member = _chosen(archive, member)
                self.layers.append(f"ZIP member {info.filename!r}")
                body = self.read(archive, info, packed=len(body))
            else:
                return body
        raise LimitError(f"The feed is packed more than the limit of {MAX_LAYERS} times. Pack it once.")

    def read(self, archive: zipfile.ZipFile, info: zipfile.ZipInfo, *, packed: int) -> bytes:
        """A member of an archive of `packed` bytes, whatever size it claims to have."""
        if info.flag_bits & 1:
            raise InputError(f"The ZIP archive's {info.filename!r} is encrypted. Pack it without a password.")
        received = min(info.compress_size, packed)
        self._check(info.file_size, received / packed)
        unbounded = copy.copy(info)
        unbounded.file_size = 2**62
        if is_bzip2 := info.compress_type == zipfile.ZIP_BZIP2:  # zipfile would inflate it with no bound
            unbounded.compress_type = zipfile.ZIP_STORED
            del unbounded.CRC
        step, content = 2**12 if info.compress_type == zipfile.ZIP_LZMA else _STEP, io.BytesIO()
        with _zip_errors(), archive.open(unbounded) as file:
            pieces: Iterable[bytes] = iter(lambda: file.read(step), b"")
            for piece in self.bunzip(io.BytesIO(b"".join(pieces))) if is_bzip2 else pieces:
                content.write(piece)
                self._check(content.tell(), received / packed)
            if content.tell() != info.file_size:
                raise zipfile.BadZipFile(f"{info.filename!r} does not have the size that it should")
        return content.getvalue()

    def gunzip(self, packed: io.BytesIO) -> Iterator[bytes]:
        with gzip.GzipFile(fileobj=packed) as file:
            yield from iter(lambda: file.read1(_STEP), b"")

    def bunzip(self, packed: io.BytesIO) -> Iterator[bytes]:
        """`bz2.open` would take a damaged second stream for the end."""
        while rest := packed.read(2**13):
            if not rest.strip(b"\0\r\n"):
                continue
            stream = bz2.BZ2Decompressor()
            yield stream.decompress(rest, _STEP)
            while not stream.eof:
                if not (rest := packed.read(2**13) if stream.needs_input else b"") and stream.needs_input:
                    raise EOFError("the data ends early")
                yield stream.decompress(rest, _STEP)
            packed.seek(-len(stream.unused_data), io.SEEK_CUR)

    def inflated(self, body: bytes, inflate: Callable[[io.BytesIO], Iterator[bytes]]) -> tuple[bytes, Exception | None]:
        """The content, as far as it can be read, and why no further."""
        packed, content = io.BytesIO(body), io.BytesIO()
        try:
            for piece in inflate(packed):
                content.write(piece)
                self._check(content.tell(), packed.tell() / len(body))
        except (EOFError, OSError, zlib.error) as error:
            return content.getvalue(), error
        return content.getvalue(), None

    def _check(self, inflated: int, share: float) -> None:
        self.findings.check_cancelled()
        self.limits.check_size(inflated, int(self.size * share))

    def _decompressed(self, body: bytes, kind: str, inflate: Callable[[io.BytesIO], Iterator[bytes]]) -> bytes:
        self.layers.append(kind)
        content, fault = self.inflated(body, inflate)
        if fault:
            # What a server appends is not compressed, and would inflate to nonsense.
            appended = plain_end(body)
            if tells_of_error(said := appended.decode(errors="ignore")):
                report_error(said, self.findings)
                before, fault = self.inflated(body[: -len(appended)], inflate)
                # The text may seem to start in the data's last bytes. bzip2 checks each block, so what it gave is true.
                content = max(before, content, key=len) if kind == "bzip2" else before
            elif remarks := remarks_length(body):
                content, fault = self.inflated(body[:-remarks].removesuffix(b"\n"), inflate)
        if isinstance(fault, EOFError) and not content:
            raise InputError(f"The {kind} file is cut off before any of it can be read. Export it again.")
        if isinstance(fault, EOFError):
            self.findings.cut_off(f"The {kind} file is cut off after {len(content):,} bytes of content.")
        elif fault:
            raise InputError(f"The {kind} file is damaged: {fault}. Export it again.")
        return content


def plain_end(body: bytes) -> bytes:
    """The text at the end of compressed data."""
    plain = _PLAIN_TEXT.match(body[: -WINDOW - 1 : -1])
    return plain[0][::-1] if plain else b""


def after_zip(body: bytes, archive: zipfile.ZipFile) -> bytes:
    """What follows the archive's last record."""
    return body[body.rfind(ZIP[1]) + _LAST_RECORD + len(archive.comment) :]


def open_zip(body: bytes) -> zipfile.ZipFile:
    cut = InputError(
        "The ZIP archive or Excel workbook is cut off or damaged: the directory at its end is missing. Export it again."
    )
    try:
        archive = zipfile.ZipFile(io.BytesIO(body))
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise cut from None
    # Where a cut has taken the directory, that of an archive inside this one may be found in its place.
    if min((info.header_offset for info in archive.infolist()), default=len(body) * body.startswith(ZIP[0])):
        raise cut
    return archive


@contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except NotImplementedError:
        raise InputError("The ZIP archive is packed by a method that is not read. Pack it with Deflate.") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError) as error:
        raise InputError(f"The ZIP archive or Excel workbook is damaged: {error}. Export it again.") from None


def _chosen(archive: zipfile.ZipFile, member: str | None) -> tuple[zipfile.ZipInfo, str | None]:
    """The feed's file, and what is left of `member` for an archive inside it."""
    for name, kind in _OTHER_DOCUMENTS.items():
        if name in archive.namelist():
            raise InputError(f"The feed is {kind}. Save it as an Excel workbook (.xlsx) or as CSV.")
    files = [info for info in archive.infolist() if not _path(info).endswith("/")]
    candidates = [info for info in files if not _NO_FEED.search(_path(info))]
    if member is None:
        # An empty file may be the export that failed, so it counts unless its name says that it is no table.
        found = [info for info in candidates if info.file_size or re.search(r"(?i)\.(csv|tsv|xml|json)", _path(info))]
    else:
        for info in files:
            if member.startswith(f"{_path(info)}/"):
                return info, member.removeprefix(f"{_path(info)}/")
        found = [info for info in files if _path(info) == member] or _matching(candidates, member)
    if len(found) == 1:
        return found[0], None
    names = listing([_path(info) for info in found or candidates or files])
    if found:
        raise InputError(
            f"The ZIP archive has {len(found):,} files that may be the feed: {names}. Name one as `member`."
        )
    if member is None:
        raise InputError(f"The ZIP archive has no feed. Its files are: {names}. If one is, name it as `member`.")
    if len(candidates) == 1 and _path(candidates[0]).lower().endswith(".zip"):
        return candidates[0], member
    raise InputError(f"The ZIP archive has no `member` {member!r}. Its files are: {names}.")


def _matching(files: Sequence[zipfile.ZipInfo], pattern: str) -> list[zipfile.ZipInfo]:
    pattern = pattern.casefold().replace("[", "[[]")
    paths = ((info, _path(info).casefold()) for info in files)
    return [info for info, path in paths if fnmatchcase(path, pattern) or fnmatchcase(path, f"*/{pattern}")]


def _path(info: zipfile.ZipInfo) -> str:
    return info.filename.replace("\\", "/")
