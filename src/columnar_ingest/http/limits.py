"""How large, how compressed and how deep a response may be."""

from dataclasses import dataclass

from columnar_ingest.errors import DeclarationError, LimitError
from columnar_ingest.reader.document import read_document
from columnar_ingest.reader.kernel import Flaw

# A small body may inflate as much as it likes: a page of blanks harms nobody.
_FREE_INFLATION = 32 << 20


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
        """Raise LimitError if JSON nests too deeply."""
        fault = read_document(body, self.nesting)[1]
        if fault and fault.flaw is Flaw.TOO_DEEP:
            raise self.too_deep(fault.offset)

    def too_deep(self, offset: int) -> LimitError:
        return LimitError(
            f"The JSON nests deeper than the limit of {self.nesting} levels, at byte {offset:,}. "
            f"{self._advice('nesting')}"
        )
