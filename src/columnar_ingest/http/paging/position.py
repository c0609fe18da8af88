"""Where in a request the page's position goes: the query, the JSON body, GraphQL's variables or its text."""

import re
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, get_args

from columnar_ingest.errors import DeclarationError, nearest
from columnar_ingest.http import graphql
from columnar_ingest.http.models import Request
from columnar_ingest.http.paging.base import Paging
from columnar_ingest.paths import Key, parse_path
from columnar_ingest.reader.document import dump

Where = Literal["query", "json", "variables", "graphql"]


@dataclass(frozen=True)
class Positioned(Paging):
    """`param` carries the position, and `size_param` the `size` that we ask for.

    By default each goes where the request already has it. If it has not, a name goes with the other one, or else
    in the variables that a GraphQL operation declares, in the JSON body if it is dotted, and otherwise in the query.
    """

    param: str
    _: KW_ONLY
    size_param: str | None = None
    size: int | None = None
    where: Where | None = None

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not all(isinstance(name, str) and name for name in self._names):
            raise DeclarationError(f"{kind} takes the names of parameters, such as 'from', not {self._names!r}.")
        if self.size is not None and (type(self.size) is not int or self.size < 1):
            raise DeclarationError(f"{kind}(size={self.size!r}) must be a whole number of at least 1.")
        if self.size_param and self.size is None:
            raise DeclarationError(f"{kind}(size_param={self.size_param!r}) needs size=, the page size to ask for.")
        if self.where is not None and self.where not in get_args(Where):
            raise DeclarationError(f"{kind} has no where={self.where!r}. {nearest(str(self.where), get_args(Where))}")

    @property
    def _names(self) -> tuple[str, ...]:
        return (self.param,) if self.size_param is None else (self.param, self.size_param)

    def at(self, request: Request, position: Any) -> Request:
        """`request` for the page at `position`; None is the start of a cursor."""
        return self._written(request, dict(zip(self._names, (position, self.size), strict=False)))

    def bare(self, request: Request) -> Request:
        return self._written(request, dict.fromkeys(self._names))

    def value(self, request: Request) -> Any:
        """The position that `request` carries, or None."""
        body = request.json
        match self._places(request, body)[self.param]:
            case "query", name:
                return request.params.get(name)
            case "graphql", name:
                return graphql.argument(body["query"], name)
            case _, path:
                return parse_path(path).first(body)

    def _written(self, request: Request, values: dict[str, Any]) -> Request:
        body, params, in_body = request.json, {}, False
        for name, (where, place) in self._places(request, body).items():
            in_body |= where != "query"
            if where == "query":
                params[place] = values[name]
            elif where == "graphql":
                body["query"] = graphql.with_argument(body["query"], place, dump(values[name]).decode())
            else:
                _put(body, _keys(place), values[name])
        public = (self.param, self.param.rpartition(".")[2])
        return request.replace(params=params, json=body if in_body else None, public=public)

    def _places(self, request: Request, body: Any) -> dict[str, tuple[Where, str]]:
        found = {name: self.where or _found(name, request, body) for name in self._names}
        dotted = isinstance(body, dict) and "." in self.param
        usual: Where = next(filter(None, found.values()), "json" if dotted else "query")
        return {name: self._place(name, where or usual, request, body) for name, where in found.items()}

    def _place(self, name: str, where: Where, request: Request, body: Any) -> tuple[Where, str]:
        if where == "query":
            return where, name
        if not isinstance(body, dict):
            raise DeclarationError(f"Paging puts {name!r} in the JSON body, but {request!r} has no JSON object as one.")
        if where != "graphql":
            return "json", name if where == "json" else f"variables.{name}"
        written = graphql.argument_text(graphql.text_of(body) or "", name)
        if written is None:
            raise DeclarationError(
                f"Paging puts {name!r} in the GraphQL text, but that of {request!r} has no such argument. "
                f"Write it there with any value, such as `{name}: null`."
            )
        return ("json", f"variables.{written[1:]}") if written.startswith("$") else (where, name)


def _found(name: str, request: Request, body: Any) -> Where | None:
    if f"{name}=" in request.url and name in request.params:
        return "query"
    if not isinstance(body, dict):
        return None
    root = name.partition(".")[0]
    if text := graphql.text_of(body):
        if root in (body.get("variables") or ()) or re.search(rf"\${re.escape(root)}\b", text):
            return "variables"
        if graphql.argument_text(text, name) is not None:
            return "graphql"
    return "json" if root in body else None


def _keys(path: str) -> list[str]:
    steps = parse_path(path).steps
    if not steps or not all(isinstance(step, Key) for step in steps):
        raise DeclarationError(f"Paging cannot write to {path!r}. Name keys only, as in 'pagination.from'.")
    return [step.name for step in steps if isinstance(step, Key)]


def _put(holder: dict[str, Any], keys: list[str], value: Any) -> None:
    """Set a nested key. None removes it."""
    for key in keys[:-1]:
        if not isinstance(holder.get(key), dict):
            if value is None:
                return
            holder[key] = {}
        holder = holder[key]
    if value is None:
        holder.pop(keys[-1], None)
    else:
        holder[keys[-1]] = value
