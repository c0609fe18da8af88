"""`inspect`: what a feed holds, and a mapping for one of an unknown layout."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from columnar_ingest.cli._common import config_option, console, emit_json, flow_settings, json_option, plain, table
from columnar_ingest.errors import ConfigurationError, InputError, counted

if TYPE_CHECKING:
    from columnar_ingest.catalog.inspection.proposal import Guess
    from columnar_ingest.catalog.inspection.report import Inspection

_CELL = 60


@click.command("inspect", epilog="Example: columnar-ingest inspect prices.xlsx -o acme.json")
@click.argument("feed", metavar="FILE_OR_URL")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the configuration for `flow add --config`: JSON or, in a .toml file, TOML with the guesses marked.",
)
@click.option("--force", is_flag=True, help="Overwrite the output file if it exists.")
@config_option
@click.option("--client", help="As for `flow add`.  [default: file]")
@click.option("--member", help="The file to read in a ZIP archive that has several.")
@click.option("--sheet", help="The sheet to read in a workbook that has several.")
@click.option("--encoding", help="The text's encoding, if it is read wrongly.")
@click.option("--propose", is_flag=True, help="Propose a mapping even if the format is known.")
@click.option("--samples", type=click.IntRange(0, 100), default=5, show_default=True, help="How many products to show.")
@json_option
def command(
    feed: str,
    output: Path | None,
    force: bool,
    config: Path | None,
    propose: bool,
    samples: int,
    as_json: bool,
    **flags: str | None,
) -> int:
    """Show what a flow would load from a feed, or propose a mapping for it.

    Needs no database, and stores nothing.
    """
    import asyncio

    from columnar_ingest.catalog.inspection.report import inspect

    if output and output.exists():
        if Path(feed).exists() and output.samefile(feed):
            raise click.UsageError(f"{output} is the feed itself. Write the configuration to another file.")
        if not force:
            raise ConfigurationError(f"{output} exists. Choose another name, or overwrite it with --force.")
    settings = {"client": "file"} | flow_settings(config, url=feed, **flags)
    try:
        found = asyncio.run(inspect(settings, samples=samples, always_propose=propose))
    except InputError as error:
        raise InputError(re.sub(r"as `(member|sheet)`", r"with --\1", str(error))) from None
    if written := output if found.config else None:
        _write(written, found, force=force)
    if as_json:
        document = {name: value for name, value in asdict(found).items() if name != "error" or value}
        emit_json(document | {"output": written})
    else:
        _show(found)
        click.echo(plain(_next_step(found, written)), nl=bool(found.config))
    if found.error:
        click.echo(f"Error: {plain(found.error)}", err=True)
    return int(bool(found.error))


def _write(path: Path, found: "Inspection", *, force: bool) -> None:
    assert found.config
    is_toml = path.suffix.lower() == ".toml"
    text = "\n".join(_toml(found.config, found.guesses)) if is_toml else _json(found.config)
    with path.open("w" if force else "x", encoding="utf-8") as file:
        file.write(f"{text}\n")


def _json(config: Mapping[str, Any]) -> str:
    return json.dumps(config, indent=2, ensure_ascii=False, default=str)


def _toml(config: Mapping[str, Any], guesses: Sequence["Guess"]) -> Iterator[str]:
    """By hand, since the comments are the point."""
    reasons = {guess.setting: f"  # guessed: {guess.why}" for guess in guesses}
    for name, value in config.items():
        if not isinstance(value, dict) and value is not None:
            yield _pair(name, value) + reasons.get(name, "")
    for name, values in config.items():
        if isinstance(values, dict):
            yield f"\n[{name}]"
            values = _with_blanks(values) if name in ("columns", "attributes", "where") else values
            yield from (_pair(k, v) + reasons.get(f"{name}.{k}", "") for k, v in values.items() if v is not None)


def _with_blanks(value: Any) -> Any:
    """TOML has no null. In a mapping it stands for a blank, and leaving it out would change what is loaded."""
    if isinstance(value, dict):
        return {key: _with_blanks(inner) for key, inner in value.items()}
    return list(map(_with_blanks, value)) if isinstance(value, list) else "" if value is None else value


def _pair(key: str, value: object) -> str:
    return f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _inline(key)} = {_inline(value)}"


def _inline(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(_pair(key, inner) for key, inner in value.items() if inner is not None)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline, value))}]"
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", r"\u007f")


def _short(value: object) -> str:
    text = " ".join(plain(value).split())
    return text if len(text) <= _CELL else f"{text[: _CELL - 1]}…"


def _facts(found: "Inspection") -> Iterator[tuple[str, str]]:
    unknown = "not known" if found.headers or found.error else "none, as the feed has no records"
    yield "Format", f"{found.format or unknown} ({', '.join(filter(None, [found.syntax, *found.wrappings]))})"
    if found.encoding:
        yield "Encoding", found.encoding
    if any(found.headers):
        yield "Headers", ", ".join(header or f"#{number}" for number, header in enumerate(found.headers, 1))
    if found.products is not None:
        counts = {"product": found.products, "SKU": found.skus, "image": found.images}
        held = ", ".join(counted(count or 0, noun) for noun, count in counts.items())
        yield "Holds", f"{held}; {found.rejected:,} rejected" + ", by the guesses below" * bool(found.guesses)
        ranges = [f"{one['min']} to {one['max']} {one['currency'] or '(no currency)'}" for one in found.prices]
        lacking = [f"none for {counted(found.without_price, 'SKU')}"] if found.without_price else []
        yield "Prices", "; ".join(ranges + lacking) or "none"
        yield "Verdict", str(found.completeness)
    for label, lines in (("Reason", found.reasons), ("Note", found.notes), ("Check", found.doubts)):
        yield from ((label, line) for line in lines)


def _show(found: "Inspection") -> None:
    for label, text in _facts(found):
        click.echo(f"{label + ':':10}{plain(' '.join(text.split()))}")
    products = []
    for one in found.samples:
        sku = one["skus"][0] if one["skus"] else {}
        price = " ".join(filter(None, (sku.get("price"), sku.get("currency"))))
        stock = " ".join(str(sku[name]) for name in ("availability", "quantity") if sku.get(name) is not None)
        named = _short(one["external_id"]), _short(one["title"])
        products.append((*named, one["sku_count"], price, stock, len(one["images"] or ())))
    rejects = [(_short(one["external_id"]), one["field"], _short(one["text"]), one["reason"]) for one in found.rejects]
    guesses = [
        (
            one.setting,
            one.value if isinstance(one.value, str) else json.dumps(one.value, ensure_ascii=False),
            one.why,
            _short(" | ".join(one.examples)),
            ", ".join(one.alternatives),
        )
        for one in found.guesses
    ]
    for title, columns, rows in (
        ("The first products, each with its first SKU", ("id", "title", "SKUs", "price", "stock", "images"), products),
        ("The first rejects", ("id", "field", "text", "reason"), rejects),
        ("Guessed", ("setting", "guess", "from", "examples", "or else"), guesses),
    ):
        if rows:
            console().print("", table(columns, rows, title=title), sep="\n")
    if found.unused:
        click.echo(plain(f"\nNot mapped: {', '.join(found.unused)}"))


def _next_step(found: "Inspection", written: Path | None) -> str:
    if not found.config:
        return ""
    add = "columnar-ingest flow add NAME --merchant MERCHANT"
    if written and found.guesses:
        file, again = shlex.quote(str(written)), f"columnar-ingest inspect {shlex.quote(found.config['url'])}"
        return (
            f"\nWrote {written}. Check its guesses, above all the id and the price. To try it again, and to use it:\n"
            f"  {again} --config {file}\n  {add} --config {file}"
        )
    if written:
        return f"\nWrote {written}. To use it:\n  {add} --config {shlex.quote(str(written))}"
    if found.guesses:
        return "\nNo flow loads a guess. Write these with `-o FILE`, check them, and give it to `flow add --config`."
    if found.config.keys() - {"client", "url"}:
        return "\nTo sync it, write these settings with `-o FILE`, and give the file to `flow add --config`."
    return f"\nTo sync it:\n  {add} --client {found.config['client']} --url {shlex.quote(found.config['url'])}"
