"""From XML's tags to its records: the values at each path, each with its record and its place in the document."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import polars as pl

from columnar_ingest.catalog.syntax.base import plain_name
from columnar_ingest.catalog.syntax.xml_tags import Tags
from columnar_ingest.errors import LimitError

MAX_FIELDS = 1000
MAX_DEPTH = 8
VALUES = pl.Schema({"record": pl.UInt32(), "place": pl.Int64(), "text": pl.String()})
# Inside a field these are its markup, and no fields themselves.
_MARKUP = "p br b i u a em strong span div ul ol li h1 h2 h3 h4 h5 h6 table font hr sup sub center blockquote section"
_HTML = frozenset(_MARKUP.split())

# The names of elements below the record, as written. The last may be an attribute's, after an @.
Path = tuple[str, ...]


@dataclass
class Piece:
    """The records in a part of a document.

    Attributes:
        count: How many there are.
        values: Frames of `VALUES`. `place` is the number of the element's tag.
        unclosed: For each record that has one, the name of a field that is never closed.
        flaws: What is not well-formed.
        balanced: Whether every record that starts also ends.
    """

    count: int = 0
    values: dict[Path, list[pl.DataFrame]] = field(default_factory=dict)
    unclosed: dict[int, str] = field(default_factory=dict)
    flaws: list[str] = field(default_factory=list)
    balanced: bool = True


def local_name(name: str) -> str:
    """Without its prefix, and plain."""
    return plain_name(name.rpartition(":")[2])


def check_fields(count: int) -> None:
    if count > MAX_FIELDS:
        raise LimitError(f"The XML's records have more than {MAX_FIELDS:,} different fields.")


def read_records(tags: Tags, names: Collection[str], *, is_cut: bool) -> Piece:
    """The outermost elements that have one of the plain `names`. After a cut, the last counts only if it is closed."""
    ids = {name: n for n, name in enumerate({shape.name for shape in tags.shapes})}
    kinds = [(ids[s.name], s.opens, s.closes, bool(s.name) and local_name(s.name) in names) for s in tags.shapes]
    schema = {"name": pl.UInt32, "opens": pl.Boolean, "closes": pl.Boolean, "is_record": pl.Boolean}
    frame = pl.DataFrame(kinds, schema, orient="row")[tags.shape]
    piece = Piece(flaws=tags.flaws)
    bounds = frame.with_row_index("place").filter("is_record").with_columns(depth=_depth())
    outermost = bounds.filter(depth=0)
    starts, ends = outermost.filter("opens")["place"], outermost.filter("closes")["place"]
    piece.balanced = starts.len() == ends.len() and not (bounds["depth"] < 0).any()
    levels = _levels(frame, starts, ends) if piece.balanced else None
    if levels is None:
        piece.flaws.append("its tags do not pair up")
        frame, starts, ends = _paired(frame, piece, list(ids), is_cut=is_cut)
        levels = _levels(frame, starts, ends) or []
    piece.count = starts.len()
    for path, values in _values(tags, [(starts, ends), *levels]):
        piece.values.setdefault(path, []).append(values)
        check_fields(len(piece.values))
    return piece


def _depth() -> pl.Expr:
    """How many elements are around each tag."""
    opens, closes = pl.col("opens").cast(pl.Int32), pl.col("closes").cast(pl.Int32)
    return (opens - closes).cum_sum() - (opens > closes).cast(pl.Int32)


def _levels(frame: pl.DataFrame, starts: pl.Series, ends: pl.Series) -> list[tuple[pl.Series, pl.Series]] | None:
    """For each depth inside the records, where its elements start and end. None if the tags do not pair up."""
    filled = ends > starts + 1
    steps = pl.zeros(frame.height + 1, pl.Int8, eager=True)
    inside = steps.scatter(starts.filter(filled) + 1, 1).scatter(ends.filter(filled), -1).cum_sum().head(-1) > 0
    tags = frame.select(pl.col("opens", "closes") & inside).with_columns(depth=_depth())
    last = tags[ends.filter(filled) - 1]
    if (tags["depth"] < 0).any() or ((last["depth"] > 0) | (last["opens"] & ~last["closes"])).any():
        return None
    levels = []
    for depth in range(MAX_DEPTH):
        here = tags["depth"] == depth
        opening, closing = (here & tags["opens"]).arg_true(), (here & tags["closes"]).arg_true()
        if opening.is_empty():
            break
        if not frame["name"][opening].equals(frame["name"][closing]):
            return None
        levels.append((opening, closing))
    return levels


def _paired(
    frame: pl.DataFrame, piece: Piece, names: list[str], *, is_cut: bool
) -> tuple[pl.DataFrame, pl.Series, pl.Series]:
    """With every tag that lacks its partner, such as a stray <br>, made a comment; and where the records are."""
    starts: list[int] = []
    ends: list[int] = []
    stray: list[int] = []
    stack: list[tuple[int, int]] = []
    waiting: Counter[int] = Counter()

    def close(name: int) -> None:
        while (top := stack.pop())[0] != name:
            stray.append(top[1])
            waiting[top[0]] -= 1
            if len(stack) == 1:
                piece.unclosed[len(ends)] = names[top[0]]
        waiting[name] -= 1

    def end_record(place: int) -> None:
        while stack:
            close(stack[0][0])
        ends.append(place)

    for place, (name, opens, closes, is_record) in enumerate(frame.iter_rows()):
        if is_record and opens and stack and not piece.balanced:
            end_record(place)
        if not stack and not (is_record and opens):
            continue
        if opens:
            starts += [] if stack else [place]
            stack.append((name, place))
            waiting[name] += 1
        if closes and not waiting[name]:
            stray.append(place)
        elif closes:
            close(name)
            ends += [] if stack else [place]
    if stack and is_cut:
        starts.pop()
    elif stack:
        end_record(frame.height)
    kept = pl.repeat(True, frame.height, eager=True).scatter(pl.Series(sorted(stray), dtype=pl.UInt32), False)
    frame = frame.with_columns(pl.col("opens", "closes") & kept)
    return frame, pl.Series(starts, dtype=pl.UInt32), pl.Series(ends, dtype=pl.UInt32)


def _values(tags: Tags, levels: list[tuple[pl.Series, pl.Series]]) -> Iterator[tuple[Path, pl.DataFrame]]:
    above = pl.DataFrame()
    paths: list[Path | None] = []
    for depth, (starts, ends) in enumerate(levels):
        level = pl.DataFrame({"place": starts, "end": ends, "shape": tags.shape[starts]})
        if depth:
            parents = above["place"].search_sorted(starts) - 1
            level = level.with_columns(record=above["record"][parents], parent=above["path"][parents])
        else:
            level = level.with_row_index("record").with_columns(parent=pl.lit(0, pl.UInt32))
        # A record's text matters only where it has no fields, as in a list of categories.
        has_text = depth or len(levels) == 1
        level = level.with_columns(
            text=tags.between(starts, ends) if has_text else pl.lit(None, pl.String),
            kind=pl.col("parent").cast(pl.UInt64) * len(tags.shapes) + pl.col("shape"),
        )
        numbers: dict[int, int] = {}
        # One group at a time, so that the limit on fields is met before there is a frame for each.
        for (kind,), elements in level.group_by("kind", maintain_order=True):
            parent, shape = elements["parent"][0], tags.shapes[elements["shape"][0]]
            path = paths[parent] if depth else ()
            if depth and path is not None:
                path = None if path and shape.name.lower() in _HTML else (*path, shape.name)
            numbers[kind] = len(paths)
            paths.append(path)
            if path is not None:
                values = pl.DataFrame([elements[name] for name in VALUES])
                yield path, values
                for name, texts in tags.attributes(elements["place"], shape).items() if shape.attributes else ():
                    yield (*path, f"@{name}"), values.with_columns(text=texts)
        if depth + 1 < len(levels):
            above = level.with_columns(path=pl.col("kind").replace_strict(numbers, return_dtype=pl.UInt32))
