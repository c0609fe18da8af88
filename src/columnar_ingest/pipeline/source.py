"""`Source`: one endpoint of a maker, and how to tell that its answers are whole."""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from columnar_ingest.errors import DeclarationError, IngestError
from columnar_ingest.http.fetch.options import FetchOptions
from columnar_ingest.http.fetch.queries import make_queries
from columnar_ingest.http.models import Request
from columnar_ingest.pipeline.names import require_name

if TYPE_CHECKING:
    import polars as pl

    from columnar_ingest.pipeline.transform import Transform


@dataclass(frozen=True)
class Match:
    """The entries of a capture that belong to a source.

    `url` gives host and path, where `*` stands for anything, and the query parameters that an entry must have.
    `operation` is the name of a GraphQL operation, or one of its root fields.
    """

    url: str
    operation: str | None = None
    method: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.url, str) or not re.match(r"https?://[^/]|\*", self.url):
            raise DeclarationError("Match takes a URL that starts with https://, http:// or *.")


@dataclass(frozen=True, eq=False, repr=False)
class Source(FetchOptions):
    """`requests` is a list of `Request`, or a function of one frame for each entry of `after`.

    A source that is fed only by `import` has None, and `matches`. The options are described in docs/fetching.md.
    """

    name: str
    requests: Sequence[Request] | Callable[..., Iterable[Request]] | None
    _: KW_ONLY
    after: "Sequence[Source | Transform]" = ()
    matches: Match | str | Sequence[Match | str] = ()

    def __post_init__(self) -> None:
        require_name(self.name, "a source")
        try:
            super().__post_init__()
            object.__setattr__(self, "after", tuple(map(_upstream, _listed(self.after))))
            object.__setattr__(self, "matches", self.match_rules)
            self._check_requests()
        except DeclarationError as error:
            raise DeclarationError(f"Source {self.name!r}: {error}") from None

    def __repr__(self) -> str:
        return f"Source({self.name!r})"

    @property
    def fetchable(self) -> bool:
        """False for a source that is fed only by `import`."""
        return self.requests is not None

    @property
    def match_rules(self) -> tuple[Match, ...]:
        return tuple(rule if isinstance(rule, Match) else Match(rule) for rule in _listed(self.matches))

    def build_requests(self, *frames: "pl.DataFrame") -> list[Request]:
        """The day's requests, given one frame for each entry of `after`."""
        if not callable(self.requests):
            return list(self.requests or ())
        try:
            requests = _listed(self.requests(*frames))
        except IngestError:
            raise
        except Exception as error:
            told = f"{type(error).__name__}: {error}"
            raise DeclarationError(f"Source {self.name!r}: its function of requests raised {told}") from error
        for request in requests:
            if not isinstance(request, Request):
                kind = type(request).__name__
                raise DeclarationError(f"Source {self.name!r}: its function must return Requests, not a {kind}.")
        return requests

    def _check_requests(self) -> None:
        if callable(self.requests):
            try:
                inspect.signature(self.requests).bind(*self.after)
            except TypeError as error:
                raise DeclarationError(
                    f"its function of requests is given one frame for each of the {len(self.after)} entries of "
                    f"after=, but cannot take that: {error}."
                ) from None
        elif self.requests is None:
            if not self.matches:
                raise DeclarationError("with no requests it is fed by import, so it needs matches=.")
        elif self.after:
            raise DeclarationError("after= is for a function of requests, and these requests are a fixed list.")
        else:
            requests = tuple(_listed(self.requests))
            object.__setattr__(self, "requests", requests)
            if not make_queries(requests, self.pager):
                raise DeclarationError("its list of requests is empty. For a source fed by import, give None.")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | dict) else [value]


def _upstream(entry: Any) -> Any:
    # By name, because those classes are declared in terms of this one.
    kinds = {kind.__name__ for kind in type(entry).__mro__}
    if "Entity" in kinds:
        raise DeclarationError(
            f"after= cannot name the entity {entry.name!r}: a failed check or merge would then hold up a fetch that "
            "cannot be made tomorrow. Name one of its transforms."
        )
    if not kinds & {"Source", "Transform"}:
        raise DeclarationError(f"after= takes Source and Transform objects, not {entry!r}.")
    return entry
