"""How an origin says that there is nothing, when it does not simply send an empty list."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from columnar_ingest.errors import DeclarationError
from columnar_ingest.paths import parse_path, scalar_text
from columnar_ingest.reader.document import value_at


def check_conditions(conditions: Mapping[str, Any], option: str) -> None:
    if not isinstance(conditions, Mapping):
        raise DeclarationError(f"{option}= maps paths to values, as in {{'result.status': 'SUCCESS'}}.")
    for path in conditions:
        parse_path(path)


def unmet(conditions: Mapping[str, Any], document: Any) -> str | None:
    """The first path that does not hold its value, or one of its list of values. `0` and `"0"` are the same."""
    for path, wanted in conditions.items():
        choices = wanted if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        found = value_at(path, document)
        if isinstance(found, dict | list) or scalar_text(found) not in map(scalar_text, choices):
            return path
    return None


@dataclass(frozen=True)
class NoMatch:
    """The answer to a query that matches nothing: this `status` (by default any 2xx), with these values in its body."""

    status: int | None = None
    where: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        kind = type(self).__name__
        check_conditions(self.where, "where")
        if self.status is not None and (type(self.status) is not int or not 200 <= self.status < 600):
            raise DeclarationError(f"{kind}(status={self.status!r}) must be an HTTP status such as 404.")
        if self.status in (None, 200) and not self.where:
            raise DeclarationError(f"{kind} needs a status other than 200, or where=; else every answer would fit.")

    def fits(self, status: int, document: Any, *, first_page: bool) -> bool:
        wanted = 200 <= status < 300 if self.status is None else status == self.status
        return wanted and unmet(self.where, document) is None


@dataclass(frozen=True)
class PastEnd(NoMatch):
    """The answer to a page beyond the last. To the first page, the same answer is a failure."""

    def fits(self, status: int, document: Any, *, first_page: bool) -> bool:
        return not first_page and super().fits(status, document, first_page=first_page)
