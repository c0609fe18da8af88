"""How large, how compressed and how deep a response may be."""

from array import array
from dataclasses import dataclass
from itertools import accumulate

from columnar_ingest.errors import DeclarationError, LimitError

# A small body may inflate as much as it likes: a page of blanks harms nobody.
_FREE_INFLATION = 32 << 20
_SLICE = 1 << 18
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


@dataclass(frozen=True, kw_only=True)
class Limits:
    """`body`: bytes after decoding. `inflation`: decoded bytes for each byte received. `nesting`: levels of JSON."""

    body: int = 512 << 20
    inflation: int = 500
    nesting: int = 200

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int | float) or not value >= 1:
                raise DeclarationError(f"Limits({name}={value!r}) must be a number of at least 1.")

    def _advice(self, limit: str) -> str:
        return f"Raise it with Limits({limit}=)."

    def check_size(self, decoded: int, received: int) -> None:
        """Raise LimitError if a body is too large, or has grown too much from the bytes `received`."""
        if decoded > self.body:
            raise LimitError(f"The body is larger than the limit of {self.body:,} bytes. {self._advice('body')}")
        self.check_inflation(decoded, received)

    def check_inflation(self, decoded: int, received: int) -> None:
        if decoded > _FREE_INFLATION and decoded > received * self.inflation:
            raise LimitError(
                f"The body inflates to more than the limit of {self.inflation:,} times its size. "
                f"{self._advice('inflation')}"
            )

    def check_nesting(self, body: bytes) -> None:
        """Raise LimitError if JSON nests too deeply. Nothing is parsed, since parsers are what depth harms."""
        depth, in_string, escape = 0, 0, b""
        for start in range(0, len(body), _SLICE):
            text = escape + body[start : start + _SLICE]
            if b"\\" in text:
                text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
            escape = b"\\" if text.endswith(b"\\") else b""
            pieces = text.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
            depths = list(accumulate(array("b", b"".join(pieces[in_string::2])), initial=depth))
            if max(depths) > self.nesting:
                raise LimitError(
                    f"The JSON nests deeper than the limit of {self.nesting} levels. {self._advice('nesting')}"
                )
            depth, in_string = depths[-1], (in_string + len(pieces) - 1) % 2
