"""Feeds in, one joined batch out."""

import asyncio
import csv
import io
from dataclasses import dataclass
from datetime import UTC, datetime

import orjson
import polars as pl

from columnar_ingest.catalog import model
from columnar_ingest.catalog.registry import parse_config
from columnar_ingest.catalog.transform import transform
from columnar_ingest.http.models import Response
from columnar_ingest.raw.snapshots import Snapshot
from columnar_ingest.verdict import Verdict

NOW = datetime(2026, 6, 15, 12, tzinfo=UTC)


@dataclass
class Result:
    products: pl.DataFrame
    skus: pl.DataFrame
    attributes: pl.DataFrame
    rejects: pl.DataFrame
    verdict: Verdict
    reasons: str
    notes: str

    @property
    def ids(self):
        return self.products["external_id"].to_list()

    @property
    def prices(self):
        """Each SKU's price in its shortest spelling."""
        pairs = self.skus.select("external_id", "price").rows()
        return {sku: price if price is None else f"{price.normalize():f}" for sku, price in pairs}

    def product(self, id):
        return self.products.row(by_predicate=pl.col("external_id") == id, named=True)

    def sku(self, id):
        return self.skus.row(by_predicate=pl.col("external_id") == id, named=True)

    def content(self):
        return [frame.rows() for frame in (self.products, self.skus, self.attributes, self.rejects)], self.verdict


def snapshot_of(*bodies, verdict=Verdict.COMPLETE, **more):
    encoded = [b if isinstance(b, bytes) else b.encode() if isinstance(b, str) else orjson.dumps(b) for b in bodies]
    feeds = [Response(url="file:///feed", body=body) for body in encoded]
    return Snapshot(feeds=feeds, verdict=verdict, id="id", started_at=NOW, **more)


def config_of(**settings):
    return parse_config({"client": "file", "url": "/feed", **settings})


def mapped(*bodies, now=NOW, **settings):
    return mapped_snapshot(snapshot_of(*bodies), config_of(**settings), now)


def mapped_snapshot(snapshot, config, now=NOW):
    """Also holds every result to what `Batch` promises."""
    found = asyncio.run(transform(snapshot, config, now=now, parallelism=2))
    for batch in found.batches:
        own = set(batch.products["external_id"])
        assert {*batch.skus["product_external_id"], *batch.attributes["product_external_id"]} <= own
        pairs = set(batch.skus.select("product_external_id", "external_id").rows())
        assert set(batch.attributes.drop_nulls("sku_external_id")[:, :2].rows()) <= pairs
    frames = []
    for name, width in (("products", 1), ("skus", 1), ("attributes", 3), ("rejects", 4)):
        schema = getattr(model, name.upper())
        assert all(getattr(batch, name).schema == schema for batch in found.batches)
        frame = pl.concat([pl.DataFrame(schema=schema), *(getattr(batch, name) for batch in found.batches)])
        keys = frame.columns[:width]
        assert name == "rejects" or (frame.select(keys).is_unique().all() and not frame[keys[0]].has_nulls())
        assert not any(column.str.contains(r"\x00|^$").any() for column in frame.select(pl.col(pl.String)))
        frames.append(frame.sort(keys))
    assert not set(frames[0]["external_id"]) & set(frames[3]["external_id"])
    return Result(*frames, found.verdict, " ".join(found.reasons), " ".join(found.notes))


def delimited(*rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def rss(*items):
    body = "".join(f"<item>{item}</item>\n" for item in items)
    return f'<?xml version="1.0"?>\n<rss xmlns:g="http://base.google.com/ns/1.0"><channel>\n{body}</channel></rss>\n'


def item(id, price="5 EUR", more="", title="Mug"):
    return f"<g:id>{id}</g:id><title>{title}</title>{more}<g:price>{price}</g:price>"


def shopify_product(id, *prices, **more):
    variants = [{"id": id * 10 + n, "price": price, "option1": f"Size {n}"} for n, price in enumerate(prices or ["5"])]
    return {"id": id, "title": f"Product {id}", "handle": f"p-{id}", "variants": variants, **more}


def woo_product(id, price="5", **more):
    return {"id": id, "name": f"Product {id}", "type": "simple", "price": price, "regular_price": price, **more}


def json_lines(*records):
    return b"".join(orjson.dumps(record) + b"\n" for record in records)
