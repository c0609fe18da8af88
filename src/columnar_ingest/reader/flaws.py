"""What the kernel found wrong or odd, in words. Both jobs use these."""

from dataclasses import dataclass

from columnar_ingest.reader.kernel import Flaw, Oddity

REASONS = {
    Flaw.CUT: "it is cut off",
    Flaw.EMPTY: "it is empty",
    Flaw.TOO_DEEP: "it nests too deeply",
    Flaw.TOO_LARGE: "it is 2 GiB or more",
    Flaw.VALUE: "expected a value",
    Flaw.KEY: "expected a key in double quotes",
    Flaw.COLON: "expected a colon",
    Flaw.COMMA: "expected a comma or a closing bracket",
    Flaw.ESCAPE: "a string has an unknown escape",
    Flaw.DIGIT: "expected a digit",
    Flaw.TRAILING: "more follows the document",
    Flaw.NO_RECORDS: "no records where declared",
    Flaw.NOT_OBJECT: "not an object",
    Flaw.NOT_LIST: "not a list",
    Flaw.IS_OBJECT: "an object where one value belongs",
    Flaw.IS_LIST: "a list where one value belongs",
    Flaw.NOT_UNICODE: "not valid Unicode",
}
_NOTES = {
    Oddity.BOM: "the JSON starts with a BOM, which was passed over",
    Oddity.CONTROL: "the JSON has bare control characters in a string, which were read as if escaped",
    Oddity.NOT_FINITE: "the JSON has NaN or Infinity, which were read as text",
    Oddity.SURROGATE: "the JSON has half a surrogate pair, which was read as U+FFFD",
    Oddity.NOT_UTF8: "the JSON has bytes that are not UTF-8, and no header names another charset",
}


@dataclass(frozen=True, slots=True)
class Fault:
    """Why a document is not JSON, and at which byte, counted from 0."""

    flaw: Flaw
    offset: int

    def __str__(self) -> str:
        return f"{REASONS[self.flaw]} at byte {self.offset:,}"


def notes(oddities: int, charset: str | None = None) -> tuple[str, ...]:
    """A note for each thing that was accepted although JSON forbids it."""
    recoded = [f"the body is not UTF-8, and was read as {charset}, as it declares"] if charset else []
    return (*recoded, *(note for oddity, note in _NOTES.items() if oddities & oddity.value))
