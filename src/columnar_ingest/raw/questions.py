"""Which keys each request of a source that remembers asks about.

Its function is free to batch, skip and spell them, so they are looked for in what it returned.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from urllib.parse import unquote_plus

import polars as pl

from columnar_ingest.http.queries import Query

# For each key, the queries that together answer it. With none, its function passed it over.
Asked = dict[str, tuple[str, ...]]


def key_of(column: str) -> pl.Expr:
    """A key as text; null if it is blank."""
    text = pl.col(column).cast(pl.String)
    return pl.when(text.str.strip_chars() != "").then(text)


def attribute(queries: Sequence[Query], frames: Sequence[pl.DataFrame], column: str) -> Asked:
    """The `queries` that were made from the rows of `frames`, by the key in `column`.

    A request is about the keys that its context gives under that name, or else those that it spells, or else those of
    whose rows it spells a text that no other has, such as a link. If no request shows any, all are about all keys.
    """
    keyed = [frame.with_columns(key_of(column).alias("$key")) for frame in frames if column in frame.columns]
    keys = pl.concat(frame.select("$key", text="$key") for frame in keyed).unique(maintain_order=True)
    texts = {query.id: _text(query) for query in queries if column not in query.request.context}
    found = mentions(texts, keys)
    for query in queries:
        if (given := query.request.context.get(column)) is not None:
            found[query.id] = list(map(str, given if isinstance(given, list) else [given]))
    if unnamed := {query: text for query, text in texts.items() if query not in found}:
        others = [frame.select("$key", text=one) for frame in keyed for one in frame if one.dtype == pl.String]
        found |= mentions(unnamed, pl.concat(others).unique().filter(pl.col("text").is_unique()))
    about: dict[str, list[str]] = {key: [] for key in keys["$key"]}
    for query in queries:
        for key in filter(about.__contains__, dict.fromkeys(found.get(query.id, ()))):
            about[key].append(query.id)
    if not any(about.values()):
        return dict.fromkeys(about, tuple(query.id for query in queries))
    return {key: tuple(own) for key, own in about.items()}


def mentions(texts: Mapping[str, str], signs: pl.DataFrame) -> dict[str, list[str]]:
    """For each of the `texts` that has any as whole words, in any case: the `$key` of each `text` of `signs` in it."""
    words = signs.select("$key", words=_words(pl.col("text"))).filter(pl.col("words") != " ")
    found: dict[str, list[str]] = defaultdict(list)
    if texts and words.height:
        searched = pl.DataFrame({"query": list(texts), "text": list(texts.values())})
        within = _words(pl.col("text")).str.extract_many(words["words"].unique().to_list(), overlapping=True)
        counts = searched.select("query", words=within).explode("words").group_by("query", "words").len("times")
        # The 1 of `v=1` is in every request. It is the key 1 only where it stands once more.
        least, most = (bound("times").over("words") for bound in (pl.min, pl.max))
        is_constant = (pl.len().over("words") == len(texts)) & (least < most) & (pl.col("times") == least)
        pairs = counts.filter(~is_constant).join(words, on="words")
        for query, key in pairs.select("query", "$key").unique().iter_rows():
            found[query].append(key)
    return dict(found)


def _words(text: pl.Expr) -> pl.Expr:
    return (" " + text.str.to_lowercase() + " ").str.replace_all(r"[\W_]+", " ")


def _text(query: Query) -> str:
    request = query.request
    body = (request.body or b"").decode(errors="replace")
    return spelled(" ".join([request.url, body, *request.headers.values(), *map(str, request.context.values())]))


def spelled(request: str) -> str:
    """A request's text both as it is and decoded, since a key may stand in a form."""
    return f"{request} {unquote_plus(request)}"
