"""A snapshot's rows with their content hashes, and where they wait for the lock.

Polars' own hash changes between versions, so a row's is XXH3 of each value, seeded by its column's place, all XORed.
Null adds nothing: a column appended to the model leaves the hashes of the rows that lack it alone. A SKU's
status `active` counts as null, for the same end, and so do `images` that are only the `image_url`.
"""

import logging
import tempfile
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from functools import reduce
from typing import IO

import polars as pl
import polars_hash

from columnar_ingest.catalog.model import ACTIVE, ATTRIBUTES, EMPTY, PRODUCTS, REJECTS, SKUS, Batch
from columnar_ingest.catalog.plans import selected

log = logging.getLogger(__name__)

_SPILL_AFTER = 1.0


def hashed(batches: Sequence[Batch]) -> Batch:
    """All batches as one, which is what the loader takes.

    `products` and `skus` gain an `attributes_hash`, and a `content_hash` of that and every column, id included.
    """
    return Batch(*(pl.concat(frames) for frames in zip(*map(_with_hashes, batches or [EMPTY]), strict=True)))


def further_images(products: pl.DataFrame) -> pl.DataFrame:
    """The stored products that have more `images` than the `image_url`, with the part of the hash that is theirs."""
    part = _xxh3(_FURTHER_IMAGES, PRODUCTS.names().index("images") + 1).reinterpret(signed=True)
    return products.select("id", "image_url", "images", content_hash=part).drop_nulls(["id", "content_hash"])


def _with_hashes(batch: Batch) -> Batch:
    products, skus, attributes, rejects = map(_exactly, batch[:4], (PRODUCTS, SKUS, ATTRIBUTES, REJECTS))
    owners = selected(attributes, _OWNER, _PAIR).group_by("owner").sum().collect(engine="in-memory").lazy()
    plans = [
        selected(rows, *own).join(owners, on="owner", how="left", maintain_order="left").select_seq(_BOTH)
        for rows, own in ((products, _OF_PRODUCT), (skus, _OF_SKU))
    ]
    # There is nothing to optimise, and finding that out takes a small flow a sixth of the time.
    of_products, of_skus = pl.collect_all(plans, engine="in-memory", optimizations=pl.QueryOptFlags.none())
    return Batch(products.hstack(of_products), skus.hstack(of_skus), attributes, rejects, batch.gaps)


def _exactly(frame: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Binary COPY does not check types, so they are enforced here."""
    return frame if frame.schema == schema else frame.select(schema.names()).cast(schema)


def _xxh3(text: pl.Expr, seed: int) -> pl.Expr:
    return polars_hash.NonCryptographicHashingNameSpace(text).xxh3_64(seed=seed)


def _as_text(name: str, dtype: pl.DataType) -> pl.Expr:
    if isinstance(dtype, pl.List):
        return pl.col(name).list.join("\0")
    return pl.col(name) if dtype == pl.String else pl.col(name).to_physical().cast(pl.String)


def _own(schema: pl.Schema, owner_seed: int, **instead: pl.Expr) -> list[pl.Expr]:
    texts = (instead.get(name, _as_text(name, dtype)) for name, dtype in schema.items())
    values = (_xxh3(text, seed).fill_null(0) for seed, text in enumerate(texts, start=1))
    return [reduce(pl.Expr.xor, values).alias("own"), _xxh3(pl.col("external_id"), owner_seed).alias("owner")]


# Numbers group faster than text. Should two owners ever share one, each is merely rewritten when the other changes.
_OWNER = pl.coalesce(_xxh3(pl.col("sku_external_id"), 1), _xxh3(pl.col("product_external_id"), 0)).alias("owner")
_IMAGES = pl.col("images").list.join("\0")
_FURTHER_IMAGES = pl.when(_IMAGES.ne_missing(pl.col("image_url"))).then(_IMAGES)
_OF_PRODUCT = _own(PRODUCTS, owner_seed=0, images=_FURTHER_IMAGES)
_OF_SKU = _own(SKUS, owner_seed=1, status=pl.when(pl.col("status") != ACTIVE).then("status"))
# Cut to 48 bits, so that an owner's sum does not overflow.
_PAIR = (_xxh3(pl.concat_str("name", "value", separator="\0", ignore_nulls=True), 0) // 2**16).alias("pairs")
_BOTH = [
    pl.col("own").xor(pl.col("pairs").fill_null(0)).reinterpret(signed=True).alias("content_hash"),
    pl.col("pairs").fill_null(0).reinterpret(signed=True).alias("attributes_hash"),
]


class WaitingRoom:
    """Keeps rows until their turn. Those larger than `max_bytes` that have to wait do so on disk."""

    def __init__(self, incoming: Batch, max_bytes: int) -> None:
        self._incoming: Batch | None = incoming
        self._files: list[IO[bytes]] = []
        self._cleanup = ExitStack()
        self._mutex = threading.Lock()
        self._timer = threading.Timer(_SPILL_AFTER, self._spill)
        if incoming.size > max_bytes:
            self._timer.start()

    def take(self) -> Batch:
        self._timer.cancel()
        with self._mutex:
            for file in self._files:
                file.seek(0)
            self._incoming = self._incoming or Batch(*(pl.read_ipc(file) for file in self._files))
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
