"""From XML's tags to its records: the values at each path, each with its record and its place in the document."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import polars as pl
import pyarrow.compute as pc

from columnar_ingest.catalog.syntax.base import plain_name
from columnar_ingest.catalog.syntax.ranges import followed, in_runs, preceded, repeated, up_to, where, within
from columnar_ingest.catalog.syntax.xml_tags import Tags, TagShape, check_fields

MAX_DEPTH = 8
VALUES = pl.Schema({"record": pl.UInt32(), "place": pl.UInt32(), "text": pl.String()})
_NO_TEXTS = pl.Series(dtype=pl.String)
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
        tags: How many tags the part has.
        values: Frames of `VALUES`. `place` is the number of the element's tag.
        unclosed: For each record that has one, the name of a field that is never closed.
        flaws: What is not well-formed.
        balanced: Whether every record that starts also ends.
        unopened: How many end after fields, though they never started.
        hides_more: Whether a comment or a CDATA section that never ends has taken in further ones.
    """

    count: int = 0
    tags: int = 0
    values: dict[Path, list[pl.DataFrame]] = field(default_factory=dict)
    unclosed: dict[int, str] = field(default_factory=dict)
    flaws: list[str] = field(default_factory=list)
    balanced: bool = True
    unopened: int = 0
    hides_more: bool = False


def local_name(name: str) -> str:
    """Without its prefix, and plain."""
    return plain_name(name.rpartition(":")[2])


def why_unread(steps: Sequence[str]) -> str | None:
    """Why the element at these `steps` below a record is never read, whatever the document has."""
    if len(steps) > MAX_DEPTH:
        return f"a field may stand only {MAX_DEPTH} elements deep in its record"
    if markup := next((step for step in steps[1:] if step in _HTML), None):
        return f"<{markup}> inside a field is read as HTML, which is part of that field's text"
    return None


def read_records(tags: Tags, names: Collection[str], *, is_cut: bool) -> Piece:
    """The outermost elements that have one of the plain `names`. After a cut, the last counts only if it is closed."""
    ids = {name: n for n, name in enumerate({shape.name for shape in tags.shapes})}
    kinds = [s.opens + 2 * s.closes + 4 * (bool(s.name) and local_name(s.name) in names) for s in tags.shapes]
    flags = pl.Series(kinds, dtype=pl.UInt8)[tags.shape]  # numbers are gathered faster than booleans
    name = pl.Series([ids[shape.name] for shape in tags.shapes], dtype=pl.UInt32)[tags.shape]
    frame = pl.DataFrame({"name": name, "opens": (flags & 1) == 1, "closes": (flags & 2) == 2, "is_record": flags >= 4})
    piece, bounds = Piece(tags=frame.height, flaws=tags.flaws), where(frame["is_record"])
    opens, closes = frame["opens"][bounds], frame["closes"][bounds]
    depths = _depths(opens, closes)
    starts, ends = bounds.filter(opens & (depths == 0)), bounds.filter(closes & (depths == 0))
    piece.balanced = starts.len() == ends.len() and not (depths < 0).any()
    levels = _levels(frame, starts, ends) if piece.balanced else None
    if levels is None:
        piece.flaws.append("its tags do not pair up")
        frame, starts, ends = _paired(frame, piece, list(ids), is_cut=is_cut)
        levels = _levels(frame, starts, ends) or []
    piece.count = starts.len()
    if tags.nested:
        _note_overruns(tags, piece, starts, ends)
    if "&" in tags.marks:  # for the flaws of what stands around the records
        tags.between(preceded(ends, 0), followed(starts, frame.height))
    for path, values in _values(tags, [(starts, ends), *levels]):
        piece.values.setdefault(path, []).append(values)
        check_fields(len(piece.values))
    return piece


def _note_overruns(tags: Tags, piece: Piece, starts: pl.Series, ends: pl.Series) -> None:
    """A CDATA section that has lost its end takes that of the next record's, and the two records read as one."""
    names = "|".join(pl.escape_regex(tags.shapes[shape].name) for shape in tags.shape[starts].unique())
    sections = where(tags.is_cdata)
    for place in sections.filter(tags.source(sections).str.contains(rf"(?s)</(?:{names})\s*>.*<!\[CDATA\[")):
        if (record := int(starts.search_sorted(place)) - 1) >= 0 and place < ends[record]:
            piece.unclosed[record] = tags.shapes[tags.shape[place - 1]].name
            piece.unopened += 1


def _depths(opens: pl.Series, closes: pl.Series) -> pl.Series:
    """How many elements are around each tag."""
    steps = opens.cast(pl.Int32) - closes.cast(pl.Int32)
    return pl.Series(pc.cumulative_sum(steps.to_arrow())) - (steps > 0).cast(pl.Int32)


def _levels(frame: pl.DataFrame, starts: pl.Series, ends: pl.Series) -> list[tuple[pl.Series, pl.Series]] | None:
    """For each depth inside the records, where its elements start and end. None if the tags do not pair up."""
    inside = within(starts, ends, frame.height)
    opens, closes = frame["opens"] & inside, frame["closes"] & inside
    opening, closing = where(opens), where(closes)
    opened = opening.search_sorted(ends)  # as many must have closed before each record ends
    if opening.len() != closing.len() or (closing[opened.filter(opened > 0) - 1] > ends.filter(opened > 0)).any():
        return None
    # The tags before the nth that opens are n that open, and else close.
    turns = opens | closes
    numbers = pl.int_range(0, 2 * opening.len(), 2, dtype=pl.Int32, eager=True)
    of_opening = numbers - where(opens.filter(turns)).cast(pl.Int32)
    of_closing = where(closes.filter(turns)).cast(pl.Int32) - numbers - 1
    if (is_empty := opens & closes).any():
        of_opening -= is_empty.filter(opens).shift(fill_value=False).cum_sum().cast(pl.Int32)
        of_closing += is_empty.filter(closes).cum_sum().cast(pl.Int32)
    if (of_closing < 0).any():
        return None
    names = frame["name"].filter(opens), frame["name"].filter(closes)
    levels = []
    for depth in range(MAX_DEPTH):
        if not (here := of_opening == depth).any():
            break
        if not names[0].filter(here).equals(names[1].filter(there := of_closing == depth)):
            return None
        levels.append((opening.filter(here), closing.filter(there)))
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

    has_loose_fields = False
    for place, (name, opens, closes, is_record) in enumerate(frame.iter_rows()):
        if is_record and opens and stack and not piece.balanced:
            end_record(place)
        if not stack:
            piece.unopened += is_record and not opens and has_loose_fields
            has_loose_fields = not is_record and (has_loose_fields or opens)
            if not (is_record and opens):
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
    """An element's kind is a number for its parent's path and its own shape."""
    paths: list[Path | None] = [()]
    records = up_to(levels[0][0].len())
    parents = repeated(0, records.len())  # places in `paths`
    for depth, (starts, ends) in enumerate(levels):
        wide = pl.UInt32 if len(paths) * len(tags.shapes) < 2**32 else pl.UInt64
        kinds = parents.cast(wide) * len(tags.shapes) + tags.shape[starts]
        order = pl.Series(pc.array_sort_indices(kinds.to_arrow())).cast(pl.UInt32)
        runs = pc.run_end_encode(kinds[order].to_arrow())
        spans = pairwise([0, *runs.run_ends.to_pylist()])
        groups = {kind: order[slice(*span)] for kind, span in zip(runs.values.to_pylist(), spans, strict=True)}
        shapes = {kind: tags.shapes[kind % len(tags.shapes)] for kind in groups}
        own = {kind: _below(paths[kind // len(tags.shapes)], shape, depth) for kind, shape in shapes.items()}
        # A record's text matters only where it has no fields, as in a list of categories.
        texts = tags.among(starts, ends) if depth or len(levels) == 1 else lambda rows: _NO_TEXTS.clear(rows.len())
        for kind, rows in sorted(groups.items(), key=lambda group: group[1][0]):
            if (path := own[kind]) is not None:
                owners = {"record": records[rows], "place": (places := starts[rows])}
                yield path, pl.DataFrame({**owners, "text": texts(rows)})
                for name, found in tags.attributes(places, shapes[kind]).items() if shapes[kind].attributes else ():
                    yield (*path, f"@{name}"), pl.DataFrame({**owners, "text": found})
        if depth + 1 < len(levels):
            holders = where(ends > starts + 1)
            reached = levels[depth + 1][0].search_sorted(ends[holders])
            has_children = reached > preceded(reached[:-1], 0)
            holders, reached = holders.filter(has_children), reached.filter(has_children)
            parents = in_runs(pl.Series(runs.values).search_sorted(kinds[holders]), reached)
            records, paths = in_runs(records[holders], reached), list(own.values())


def _below(parent: Path | None, shape: TagShape, depth: int) -> Path | None:
    """The path of an element; None for the markup inside a field."""
    if not depth or parent is None:
        return parent
    return None if parent and shape.name.lower() in _HTML else (*parent, shape.name)
