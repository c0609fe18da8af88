"""Each product's images, gathered from all its rows."""

import polars as pl

from columnar_ingest.catalog.formats.base import IS_FIRST, IS_SKU, NO_LIST, Rows, clean, references
from columnar_ingest.catalog.lists import gathered, rises
from columnar_ingest.catalog.plans import selected
from columnar_ingest.catalog.syntax.base import NO_TEXT

_CLEAN_URL = clean(pl.col("url"))
# Most repeats are neighbours, which are quicker to find.
_IS_NEW = pl.col("product").ne_missing(pl.col("product").shift()) | (pl.col("url") != pl.col("url").shift())


def product_images(rows: Rows) -> pl.Series:
    """A list for each product of arranged rows, in the source's order and without repeats; null if it has none."""
    count, main, images = int(rows.frame[IS_FIRST].sum()), rows.field("image_url"), rows.field("images")
    if images is not NO_LIST and rows.frame.lazy().select(images).collect_schema().dtypes() == [pl.String]:
        images = references(images)
    if rows.gallery is not None and rows.gallery.meta.eq(main):
        main = NO_TEXT
    parts = [
        _found(rows.frame, urls, is_gallery=not number)
        for number, urls in enumerate((rows.gallery, main, images))
        if urls is not None and urls is not NO_TEXT and urls is not NO_LIST
    ]
    if not parts:
        return pl.Series(dtype=pl.List(pl.String)).clear(count)
    found = pl.concat(parts).with_columns(_CLEAN_URL).drop_nulls("url")
    if len(parts) > 1:
        found = found.sort(pl.col("product").cast(pl.UInt64) * 2**32 + pl.col("place"), maintain_order=True)
    products, urls = found.filter(_IS_NEW).select("product", "url").collect(engine="in-memory")
    if not rises(products):
        products, urls = pl.DataFrame([products, urls]).unique(keep="first", maintain_order=True)
    return gathered(urls, products - 1, count)


def _found(frame: pl.DataFrame, urls: pl.Expr, *, is_gallery: bool) -> pl.LazyFrame:
    """A row for each of `urls`, with the number of its `product` and its `place` in the order."""
    place = pl.lit(0, pl.UInt32) if is_gallery else pl.int_range(pl.len(), dtype=pl.UInt32) + 1
    counts = is_gallery or pl.col(IS_FIRST) | pl.col(IS_SKU)  # and so not a record that a later one replaced
    found = selected(frame, product=pl.col(IS_FIRST).cum_sum(), place=place, url=urls, counts=counts)
    found = found.filter("counts", pl.col("url").is_not_null()).drop("counts")
    return found if found.collect_schema()["url"] == pl.String else found.explode("url", empty_as_null=False)
