"""Mapping only those products of a large feed whose records have changed.

Batches are cut between any two products, so what a product maps to follows from its own records and from what holds for
the whole feed. A hash of those is its `source`. The store keeps, for each source, enough of the rows for the loader to
find that it has them already. If it has not, the whole feed is mapped.
"""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import closing
from dataclasses import fields, is_dataclass, replace
from datetime import datetime

import polars as pl

from columnar_ingest.catalog.batches import Locale
from columnar_ingest.catalog.formats.base import IS_FIRST, IS_SKU, PRODUCT, SKU, Rows
from columnar_ingest.catalog.load.guard import COUNTED
from columnar_ingest.catalog.model import Batch, Mapped
from columnar_ingest.catalog.settled import CODE, LONGEST, Incoming, sizes_of
from columnar_ingest.catalog.syntax.base import FAULT, Findings
from columnar_ingest.errors import IngestError
from columnar_ingest.store.partitions import Partitions

log = logging.getLogger(__name__)

# Below this many records, the fixed cost of each query is most of mapping.
LEAST_ROWS = 20_000

_FAILURES = (IngestError, OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException)
_IS_PRODUCT = pl.col("external_id").is_not_null()
_COLUMNS = ["source", "since", "until", "content_hash", "external_id", "attributes", *COUNTED]


class Recall:
    """For one mapping of the flow with the raw `key`, as of `now`. Without `reads`, it only remembers for the next."""

    def __init__(self, store: str | None, key: str, now: datetime, *, reads: bool) -> None:
        self._store, self._path = store, f"_meta/{key}/mapped.arrow"
        self._now, self._reads = now, reads
        self._sources: pl.DataFrame | None = None
        self._recalled: pl.DataFrame | None = None
        self._fresh: pl.LazyFrame | None = None
        self._findings, self._remarks = Findings(), 0

    @property
    def has_recalled(self) -> bool:
        return self._recalled is not None

    @property
    def has_news(self) -> bool:
        """Whether there is anything to `save`."""
        return self._fresh is not None

    def narrow(self, rows: Rows, locale: Locale) -> Rows:
        """Of arranged rows, those of the products that have to be mapped."""
        if rows.frame.height < LEAST_ROWS:
            return rows
        self._findings, self._remarks = rows.findings, _remarks(rows.findings)
        # Without the columns that nothing reads, such as the time of the export. Sorted, since XML's come in any order.
        read = {*rows.columns(), PRODUCT, SKU, IS_FIRST, IS_SKU, FAULT}
        rows = replace(rows, frame=rows.frame[sorted(read.intersection(rows.frame.columns))])
        firsts = rows.frame[IS_FIRST]
        numbers = firsts.cum_sum() - 1
        places = pl.int_range(len(firsts), eager=True).cast(numbers.dtype) - firsts.arg_true().gather(numbers)
        records = pl.DataFrame({"hash": rows.frame.hash_rows(), "place": places}).hash_rows(_context(rows, locale))
        by_product = pl.DataFrame({"number": numbers.set_sorted(), "source": records})
        sources = by_product.group_by("number", maintain_order=True).agg(pl.col("source").bitwise_xor())["source"]
        self._sources = pl.DataFrame({"external_id": rows.frame[PRODUCT].filter(firsts), "source": sources})
        if (known := self._read()) is None:
            return rows
        self._recalled = known.filter(pl.col("source").is_in(sources.implode()))
        changed = ~sources.is_in(self._recalled["source"].implode())
        self._sources = self._sources.filter(changed)
        return replace(rows, frame=rows.frame.filter(changed.gather(numbers)))

    def completed(self, mapped: Mapped, fresh: Batch) -> Incoming:
        """The whole feed, given what was mapped and hashed. A recalled row has no `attributes_hash`."""
        sizes = sizes_of(fresh)
        # Notes and gaps are not kept, so a product that causes one must be mapped each time.
        if self._sources is not None and fresh.gaps.is_empty() and _remarks(self._findings) == self._remarks:
            self._fresh = self._digested(fresh, self._sources, mapped.valid_until)
        if self._recalled is None or self._recalled.is_empty():
            return Incoming(mapped, fresh, sizes)
        products = self._recalled.select("external_id", "content_hash", "attributes").filter(_IS_PRODUCT)
        skus = self._recalled.select("external_id", "content_hash", *COUNTED).remove(_IS_PRODUCT)
        whole = fresh._replace(
            products=pl.concat([fresh.products, products.drop("attributes")], how="diagonal"),
            skus=pl.concat([fresh.skus, skus], how="diagonal"),
        )
        sizes = sizes_of(whole) | {"attributes": sizes["attributes"] + int(products["attributes"].sum())}
        until = self._recalled.select(pl.col("until").min()).item()
        return Incoming(replace(mapped, valid_until=min(until, mapped.valid_until or until)), whole, sizes)

    def save(self) -> None:
        """Blocks. A failure only costs the next run time."""
        assert self._fresh is not None
        parts = [one for one in (self._recalled, self._fresh.collect(engine="in-memory")) if one is not None]
        self._sources = self._recalled = self._fresh = None  # the run may yet wait long for the lock
        try:
            blobs = Partitions(self._store).blobs
            with blobs.scratch() as folder:  # as Parquet, it is slower to write and to read
                pl.concat(parts).write_ipc(folder / "mapped.part", compression="lz4")
                blobs.put(self._path, folder / "mapped.part")
        except _FAILURES as error:
            log.warning("The next run will map more than it has to: %s", error)

    def _read(self) -> pl.DataFrame | None:
        if not self._reads:
            return None
        try:
            if (blob := Partitions(self._store).blobs.open(self._path)) is None:
                return None
            with closing(blob.file):
                known = pl.read_ipc(blob.file.read()).select(_COLUMNS)
        except _FAILURES as error:
            log.warning("The whole feed is mapped, since %s cannot be read: %s", self._path, error)
            return None
        return known.filter(pl.col("since") <= self._now, pl.col("until") > self._now)

    def _digested(self, fresh: Batch, sources: pl.DataFrame, valid_until: datetime | None) -> pl.LazyFrame:
        """A row for each product, and one without an `external_id` for each of its SKUs."""
        counts = fresh.attributes.lazy().group_by(external_id="product_external_id").len("attributes")
        products = fresh.products.lazy().select("external_id", "content_hash").join(counts, "external_id", "left")
        skus = fresh.skus.lazy().select("content_hash", external_id="product_external_id", **COUNTED)
        of_products, of_skus = (rows.join(sources.lazy(), "external_id") for rows in (products, skus))
        until = min(valid_until or self._now + LONGEST, self._now + LONGEST).astimezone(self._now.tzinfo)
        both = pl.concat([of_products, of_skus.drop("external_id")], how="diagonal")
        return both.with_columns(since=self._now, until=until).select(_COLUMNS)


def _remarks(findings: Findings) -> int:
    return len(findings.notes) + len(findings.reasons)


def _context(rows: Rows, locale: Locale) -> int:
    """A seed that stands for all that mapping reads, but the records and the time."""
    how = _spelt(rows, "frame", "findings"), _spelt(locale, "now", "upcoming")
    return int.from_bytes(hashlib.sha256(repr((CODE, rows.frame.schema, how)).encode()).digest()[:8])


def _spelt(value: object, *without: str) -> object:
    """With a `repr` that leaves nothing out."""
    if isinstance(value, pl.Expr):
        return value.meta.serialize()
    if is_dataclass(value):
        return [_spelt(getattr(value, field.name)) for field in fields(value) if field.name not in without]
    if isinstance(value, Mapping):
        return [(key, _spelt(one)) for key, one in value.items()]
    if isinstance(value, set | frozenset):
        return sorted(value)
    return [*map(_spelt, value)] if isinstance(value, list | tuple) else value
