"""Each product's images, gathered from all its rows."""

import polars as pl

from columnar_ingest.catalog.formats.base import IS_FIRST, IS_SKU, NO_LIST, Rows, clean, references
from columnar_ingest.catalog.lists import gathered
from columnar_ingest.catalog.syntax.base import NO_TEXT


def product_images(rows: Rows) -> pl.Series:
    """A list for each product of arranged rows, in the source's order and without repeats; null if it has none."""
    images = rows.field("images")
    if rows.frame.clear().select(images).dtypes == [pl.String]:
        images = references(images)
    product = pl.col(IS_FIRST).cum_sum()
    row = pl.int_range(pl.len(), dtype=pl.UInt32) + 1
    counts = pl.col(IS_FIRST) | pl.col(IS_SKU)  # and so not a record that a later one replaced
    parts = []
    for urls, place, among in (
        (rows.gallery, row * 0, True),
        (rows.field("image_url"), row, counts),
        (images, row, counts),
    ):
        if urls is not None and urls is not NO_TEXT and urls is not NO_LIST:
            part = rows.frame.select(product=product, place=place, url=urls, among=among)
            part = part.filter("among", pl.col("url").is_not_null()).drop("among")
            parts.append(part if part["url"].dtype == pl.String else part.explode("url", empty_as_null=False))
    count = int(rows.frame[IS_FIRST].sum())
    if not parts:
        return pl.Series(dtype=pl.List(pl.String)).clear(count)
    found = pl.concat(parts).with_columns(clean(pl.col("url"))).drop_nulls("url")
    found = found.sort(pl.col("product").cast(pl.UInt64) * 2**32 + pl.col("place"), maintain_order=True)
    # Most repeats are neighbours, which are quicker to find.
    is_first = pl.col("product").ne_missing(pl.col("product").shift())
    found = found.filter(is_first | (pl.col("url") != pl.col("url").shift()))
    if not found.select(is_first.all()).item():
        found = found.unique(["product", "url"], keep="first", maintain_order=True)
    return gathered(found["url"], found["product"] - 1, count)
