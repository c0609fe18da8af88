"""The source code of a source's requests, headers and credentials."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from columnar_ingest.draft.collections import Collection
from columnar_ingest.draft.exchanges import CapturedExchange
from columnar_ingest.draft.names import Namespace, identifier, qualified, singular
from columnar_ingest.draft.parameters import Operation, Packed, Slot, name_of, parameters, single
from columnar_ingest.draft.plan import DraftPlan, Planned
from columnar_ingest.draft.python import INDENT, Call, Code, Commented, Formatted, comment, lines
from columnar_ingest.draft.queries import Template, slot_name
from columnar_ingest.draft.secrets import Secrets, is_credential, is_opaque, is_query_key, is_setting
from columnar_ingest.http import graphql
from columnar_ingest.http.redaction import is_secret

_KEPT = re.compile(r"accept|accept-language|content-type|origin|referer|user-agent")
_ABOUT_THE_CLIENT = re.compile(r"version|build|release|name|type|locale|language")
_LEFT_OUT = object()


@dataclass
class Module:
    """What the parts of a file share. `preamble` has the constants and functions that the next declaration needs."""

    plan: DraftPlan
    names: Namespace
    imports: set[str] = field(default_factory=set)
    preamble: list[list[str]] = field(default_factory=list)

    def use(self, module: str, name: str = "") -> str:
        self.imports.add(f"{module}:{name}" if name else module)
        return name or module

    @property
    def secrets(self) -> Secrets:
        return self.plan.capture.secrets


def requests_of(source: Planned, module: Module) -> Any:
    """A list of requests, or the name of a function that is added to the preamble."""
    writers = [_RequestWriter(template, module) for template in source.templates]
    frames = {one: module.names.copy().take(f"{singular(one.name)}_rows") for one in source.suppliers}
    loops = [writer.loops(source, frames) for writer in writers]
    requests = [writer.request() for writer in writers]
    if not any(loops) and not any(writer.secrets for writer in writers):
        return requests
    name = module.names.take(f"{source.name}_requests")
    returns = f" -> {module.use('collections.abc', 'Iterator')}[ci.Request]:"
    body = lines(Call(name, [Code(f"{frame}: pl.DataFrame") for frame in frames.values()]), "def ", returns)
    for writer, heads, request in zip(writers, loops, requests, strict=True):
        body += [INDENT * (depth + 1) + head for depth, head in enumerate(heads)]
        indent = INDENT * (len(heads) + 1)
        body += [line for local, value in writer.locals.items() for line in lines(value, f"{local} = ", "", indent)]
        body += lines(request, "yield ", "", indent)
    module.preamble.append(body)
    return Code(name)


def credentials_of(collection: Collection, module: Module) -> Any:
    """The value of `auth=`, or None."""
    exchange, secrets = collection.first, module.secrets
    host = _host(exchange)
    found: list[Any] = []

    def made(kind: str, *arguments: Any, **keywords: Any) -> Call:
        return Call(module.use("columnar_ingest.http", kind), arguments, keywords)

    if urlsplit(exchange.request.url).username or exchange.sent.get("authorization", "").lower().startswith("basic "):
        found.append(made("Basic", secrets.variable(host, "user"), secrets.variable(host, "password")))
    for name, value in exchange.sent.items():
        if name == "authorization" and value.lower().startswith("bearer "):
            found.append(made("Bearer", secrets.variable(host, "token", ("header", name), value.split()[-1])))
        elif name == "cookie":
            cookie = made("HeaderKey", name, secrets.variable(host, name), optional=True)
            found.append(Commented(cookie, "Guess: it answers without cookies too. They are sent if this is set."))
        elif _is_secret_header(name, value, secrets) and not value.lower().startswith("basic "):
            found.append(made("HeaderKey", name, secrets.variable(host, name, ("header", name), value)))
    for slot, value in exchange.parameters.items():
        if is_query_key(slot, value, secrets) and not _is_position(slot, collection, module):
            found.append(made("QueryKey", slot[1], secrets.variable(host, str(slot[1]), slot, value)))
    return made("AllOf", *found) if found[1:] else next(iter(found), None)


def headers_of(collection: Collection, secrets: Secrets) -> dict[str, str]:
    """Those that the site's own script set on every request, and those by which it knows a browser."""
    found = {}
    for name, value in collection.first.sent.items():
        if name == "referer":
            value = re.split("[?#;]", value)[0]
        elif name != "user-agent" and any(one.sent.get(name) != value for one in collection.exchanges):
            continue
        is_usual = value == "*/*" or (
            name == "content-type" and (value == "application/json" or not collection.first.request.body)
        )
        is_sendable = re.fullmatch(r"[\w-]+", name, re.ASCII) and value.isprintable()
        if is_sendable and not (
            is_usual or _is_secret_header(name, value, secrets) or secrets.within(f"{name} {value}")
        ):
            found[name] = value
    if "form" in collection.first.parts:
        found.setdefault("content-type", "application/x-www-form-urlencoded")
    return found


def has_varying_headers(collection: Collection, secrets: Secrets) -> bool:
    """Whether the site's own script sets one that may choose the records, and that `headers_of` leaves out."""
    return any(
        not (_KEPT.fullmatch(name) or _is_secret_header(name, value, secrets))
        for one in collection.exchanges
        for name, value in one.sent.items() ^ collection.first.sent.items()
    )


def _host(exchange: CapturedExchange) -> str:
    return urlsplit(exchange.site).hostname or ""


def _is_secret_header(name: str, value: str, secrets: Secrets) -> bool:
    if _KEPT.fullmatch(name):
        return False
    is_unknown = is_opaque(value) and not (_ABOUT_THE_CLIENT.search(name) or is_setting(name, value))
    return is_secret(name) or is_credential(name, value) or is_unknown or bool(secrets.within(value))


def _is_position(slot: Slot, collection: Collection, module: Module) -> bool:
    fetching = next(one.fetching for one in module.plan.sources.values() if one.collection is collection)
    return fetching is not None and fetching.paged.position == slot


class _RequestWriter:
    """Writes the requests of one template. `locals` are the variables that their text needs, `secrets` among them."""

    def __init__(self, template: Template, module: Module) -> None:
        self._template, self._module = template, module
        self._names = module.names.copy()
        self._variables: dict[Slot, Any] = {}
        self.locals: dict[str, Any] = {}
        self.secrets: dict[str, Code] = {}

    def loops(self, source: Planned, frames: dict[Collection, str]) -> list[str]:
        """The heads of the loops that give each varying slot its values."""
        template, heads = self._template, []
        for collection in dict.fromkeys(one.collection for one in template.supplied.values()):
            supplier = next(one for one in self._module.plan.entities if one.collection is collection)
            columns = {
                slot: supplier.column(one.path)
                for slot, one in template.supplied.items()
                if one.collection is collection
            }
            first, frame = next(iter(columns.values())), frames[collection]
            if len(columns) == 1:
                rest = f' in {frame}["{first}"].drop_nulls():'
                wish = identifier(qualified(first, collection.name), "value")
                name = self._names.take(wish if len(wish + rest) < 66 else "one")
                heads.append(f"for {name}{rest}")
            else:
                name = self._names.take("row")
                heads.append(f"for {name} in {frame}.iter_rows(named=True):")
            for slot, column in columns.items():
                sent = template.varied[slot][0] if slot in template.varied else template.fixed[slot]
                value: Any = Code(name if len(columns) == 1 else f'{name}["{column}"]')
                first_sent = sent[0] if isinstance(sent, list) else sent
                value = Call("int", [value]) if isinstance(first_sent, int) else value
                self._variables[slot] = [value] if isinstance(sent, list) else value
        if listed := {slot: values for slot, values in template.varied.items() if slot not in template.supplied}:
            heads.append(self._loop_over_captured(source, listed))
        return heads

    def request(self) -> Call:
        exchange = self._template.exchange
        parts = {name: self._value(part, (name,)) for name, part in exchange.parts.items() if name != "path"}
        keywords = {"params": parts["query"]} if parts["query"] else {}
        if "json" in parts:
            keywords["json"] = parts["json"]
        elif "form" in parts:
            keywords["content"] = self._encoded(parts["form"])
        elif "content" in parts:
            keywords["content"] = parts["content"]
        if exchange.request.method != ("POST" if exchange.request.body else "GET"):
            keywords["method"] = exchange.request.method
        url = self._url()
        if self.secrets:
            keywords["secret"] = list(self.secrets.values())
        return Call("ci.Request", [url], keywords)

    def _loop_over_captured(self, source: Planned, listed: dict[Slot, list[Any]]) -> str:
        labels = Namespace()
        names = {
            slot: labels.take(singular(identifier(slot_name(slot, self._template.exchange), "value")))
            for slot in listed
        }
        wrapped = {slot for slot, each in listed.items() if all(single(one) is not one for one in each)}
        plain = {
            slot: list(map(unquote if slot[0] == "path" else single if slot in wrapped else lambda one: one, each))
            for slot, each in listed.items()
        }
        rows = list({repr(row): row for row in zip(*plain.values(), strict=True)}.values())
        label = next(iter(names.values())) if len(names) == 1 else "query"
        constant = self._module.names.take(
            f"{label}_values".upper() if len(names) == 1 else f"{source.name}_queries".upper()
        )
        name = self._names.take(label, f"{label}_value")
        values = [row[0] if len(names) == 1 else dict(zip(names.values(), row, strict=True)) for row in rows]
        kind = (
            f"list[{self._module.use('typing', 'Any')}]"
            if len(names) > 1 or len({type(one) for one in values}) > 1 or isinstance(values[0], list)
            else None
        )
        told = comment("Guess: these are only the values that the capture shows. Add the rest.")
        self._module.preamble.append([*told, *lines(values, f"{constant}: {kind} = " if kind else f"{constant} = ")])
        for slot, key in names.items():
            value = Code(name if len(names) == 1 else f'{name}["{key}"]')
            self._variables[slot] = [value] if slot in wrapped else value
        return f"for {name} in {constant}:"

    def _url(self) -> Any:
        exchange = self._template.exchange
        parts: list[str | Code] = [exchange.site]
        for number, segment in enumerate(exchange.segments):
            parts.append("/")
            if (variable := self._variables.get(("path", number))) is None:
                parts += self._spliced(segment)
            else:
                quoted = Call(self._module.use("urllib.parse", "quote"), [variable], {"safe": ""})
                parts.append(self._local(identifier(slot_name(("path", number), exchange), "segment"), quoted))
        return _text(parts)

    def _value(self, value: Any, slot: Slot) -> Any:
        if slot in self._variables:
            return self._variables[slot]
        if slot in self._template.fixed:
            return self._fixed(self._template.fixed[slot], slot)
        match value:
            case Operation():
                return self._operation(value, slot)
            case Packed(inner, is_json):
                written = self._value(inner, slot)
                if not is_json:
                    return self._encoded(written)
                return Call(f"{self._module.use('json')}.dumps", [written], {"separators": Code('(",", ":")')})
            case dict():
                added = {one[-1]: None for one in self._template.fixed if one[:-1] == slot}
                members = {key: self._value(member, (*slot, key)) for key, member in {**added, **value}.items()}
                ordered = {key: members[key] for key in {**value, **added} if not self._module.secrets.within(str(key))}
                return {key: member for key, member in ordered.items() if member is not _LEFT_OUT}
            case list() if self._is_kept(value, slot):
                written = [self._value(item, (*slot, number)) for number, item in enumerate(value)]
                return [item for item in written if item is not _LEFT_OUT]
        return _LEFT_OUT

    def _is_kept(self, items: list[Any], slot: Slot) -> bool:
        """A list in a body is left out only if all the values that it had are."""
        keeps_some = any(one[: len(slot)] == slot for one in (*self._template.fixed, *self._variables))
        return keeps_some or len(slot) == 1 or not any(parameters(items))

    def _fixed(self, value: Any, slot: Slot) -> Any:
        secrets = self._module.secrets
        if is_query_key(slot, value, secrets):
            return _LEFT_OUT
        if isinstance(value, list):
            return [self._fixed(item, (*slot, 0)) for item in value]
        if secrets.holds(slot, value):
            return self._secret(name_of(slot) or secrets.name_of(value), slot, value)
        return _text(self._spliced(value)) if isinstance(value, str) else value

    def _operation(self, operation: Operation, slot: Slot) -> Any:
        """Its text on one line. A hash of it is only good for the text as it was."""
        holder = self._template.exchange.parts[str(slot[0])]
        text, filled = operation.text if "extensions" in holder else graphql.compact(operation.text), []
        for argument, sent in operation.arguments.items():
            value = self._value(sent, (*slot, argument))
            if value is _LEFT_OUT or (isinstance(value, str | int | float) and value != sent):
                text = graphql.with_argument(text, argument, "null" if value is _LEFT_OUT else graphql.written(value))
            elif not isinstance(value, str | int | float):
                dumped = Call(f"{self._module.use('json')}.dumps", [value])
                filled.append(self._local(identifier(argument, "argument"), dumped))
                text = graphql.with_argument(text, argument, f"__{len(filled) - 1}_filled__")
        pieces = re.split(r"__(\d+)_filled__", text) if filled else [text]
        return _text(
            [one for n, piece in enumerate(pieces) for one in ([filled[int(piece)]] if n % 2 else self._spliced(piece))]
        )

    def _encoded(self, pairs: Any) -> Call:
        keywords: dict[str, Any] = {"doseq": True} if any(isinstance(one, list) for one in pairs.values()) else {}
        keywords["quote_via"] = Code(self._module.use("urllib.parse", "quote"))
        return Call(self._module.use("urllib.parse", "urlencode"), [pairs], keywords)

    def _spliced(self, text: str) -> list[str | Code]:
        """`text`, with a variable in place of each credential in it."""
        for secret in self._module.secrets.within(text)[:1]:
            name = self._module.secrets.name_of(secret)
            before, _, after = text.partition(secret)
            return [*self._spliced(before), self._secret(name, (), secret), *self._spliced(after)]
        return [text]

    def _secret(self, name: str, slot: Slot, value: Any) -> Code:
        variable = self._module.secrets.variable(_host(self._template.exchange), name, slot, value)
        if variable not in self.secrets:
            read = Code(f'{self._module.use("os")}.environ["{variable}"]')
            self.secrets[variable] = self._local(identifier(name, "secret"), read)
        return self.secrets[variable]

    def _local(self, name: str, value: Any) -> Code:
        self.locals[name := self._names.take(name, f"{name}_text")] = value
        return Code(name)


def _text(parts: Sequence[str | Code]) -> str | Formatted:
    return Formatted(parts) if any(isinstance(part, Code) for part in parts) else "".join(map(str, parts))
