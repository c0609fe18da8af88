"""A snapshot's rows with their content hashes, and where they wait for the lock."""

import logging
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import IO, NamedTuple, Self

import polars as pl
import polars_hash

from columnar_ingest.catalog.model import ATTRIBUTES, PRODUCTS, REJECTS, SKUS, Batch

log = logging.getLogger(__name__)

_SPILL_AFTER = 1.0


class Incoming(NamedTuple):
    """`products` and `skus` have a `content_hash`, which covers the row and its own attributes."""

    products: pl.DataFrame
    skus: pl.DataFrame
    attributes: pl.DataFrame
    rejects: pl.DataFrame

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> Self:
        products = _stacked([batch.products for batch in batches], PRODUCTS)
        skus = _stacked([batch.skus for batch in batches], SKUS)
        attributes = _stacked([batch.attributes for batch in batches], ATTRIBUTES)
        of_sku = pl.col("sku_external_id").is_not_null()
        product_hashes, sku_hashes = pl.collect_all(
            [
                _hashes(products, attributes.lazy().filter(~of_sku), "product_external_id"),
                _hashes(skus, attributes.lazy().filter(of_sku), "sku_external_id"),
            ],
            engine="in-memory",
        )
        rejects = _stacked([batch.rejects for batch in batches], REJECTS)
        return cls(products.hstack(product_hashes), skus.hstack(sku_hashes), attributes, rejects)


def _stacked(frames: list[pl.DataFrame], schema: pl.Schema) -> pl.DataFrame:
    # Binary COPY does not check types, so a third party's mapper is held to them here.
    exact = [frame if frame.schema == schema else frame.select(schema.names()).cast(schema) for frame in frames]
    return pl.concat(exact) if exact else pl.DataFrame(schema=schema)


def _hashes(rows: pl.DataFrame, attributes: pl.LazyFrame, owner: str) -> pl.LazyFrame:
    """XXH3 of each value, seeded by its column's place, all XORed; Polars' own hash changes between versions.

    Null adds nothing, so a column appended to the model leaves the hashes of the rows that lack it alone.
    """
    fields = [_xxh3(_as_text(name, dtype), seed) for seed, (name, dtype) in enumerate(rows.schema.items(), start=1)]
    pair = pl.concat_str("name", "value", separator="\0", ignore_nulls=True)
    owned = attributes.select(external_id=owner, owned=_xxh3(pair, 0)).group_by("external_id")
    return (
        rows.lazy()
        .select("external_id", own=_xor(fields))
        .join(owned.agg(pl.col("owned").bitwise_xor()), on="external_id", how="left", maintain_order="left")
        .select(content_hash=pl.col("own").xor(pl.col("owned").fill_null(0)).reinterpret(signed=True))
    )


def _as_text(name: str, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.List):
        return pl.col(name).list.join("\0")
    return pl.col(name) if dtype == pl.String else pl.col(name).to_physical().cast(pl.String)


def _xxh3(text: pl.Expr, seed: int) -> pl.Expr:
    return polars_hash.NonCryptographicHashingNameSpace(text).xxh3_64(seed=seed).fill_null(0)


def _xor(hashes: list[pl.Expr]) -> pl.Expr:
    return hashes[0] if len(hashes) == 1 else hashes[0].xor(_xor(hashes[1:]))


class WaitingRoom:
    """Keeps rows until their turn. Those larger than `max_bytes` that have to wait do so on disk."""

    def __init__(self, incoming: Incoming, max_bytes: int) -> None:
        self._incoming: Incoming | None = incoming
        self._files: list[IO[bytes]] = []
        self._cleanup = ExitStack()
        self._mutex = threading.Lock()
        self._timer = threading.Timer(_SPILL_AFTER, self._spill)
        if sum(frame.estimated_size() for frame in incoming) > max_bytes:
            self._timer.start()

    def take(self) -> Incoming:
        self._timer.cancel()
        with self._mutex:
            for file in self._files:
                file.seek(0)
            self._incoming = self._incoming or Incoming(*(pl.read_ipc(file) for file in self._files))
            return self._incoming

    def close(self) -> None:
        self._timer.cancel()
        with self._mutex:
            self._incoming = None
            self._cleanup.close()

    def _spill(self) -> None:
        with self._mutex:
            try:
                for frame in self._incoming or ():
                    # These files have no name, so a killed worker leaves none behind.
                    self._files.append(self._cleanup.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
                    frame.write_ipc(self._files[-1], compression="lz4")
            except (OSError, pl.exceptions.PolarsError) as error:
                log.warning("A flow waits in memory, since it cannot be put on disk: %s", error)
            else:
                self._incoming = None
