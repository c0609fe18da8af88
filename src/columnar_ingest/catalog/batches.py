"""From a format's rows to canonical batches: one row for each key, typed values, and rejects for what is unreadable."""

from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo
from itertools import pairwise

import polars as pl

from columnar_ingest.catalog.formats.base import (
    ADJUSTMENTS,
    IS_FIRST,
    IS_SKU,
    NUMERIC_FIELDS,
    PRICE_FIELDS,
    PRODUCT,
    PRODUCT_FIELDS,
    SKU,
    SKU_FIELDS,
    Attribute,
    Rows,
    clean,
    fault,
)
from columnar_ingest.catalog.gaps import find_gaps
from columnar_ingest.catalog.images import product_images
from columnar_ingest.catalog.lists import rises
from columnar_ingest.catalog.model import ACTIVE, ATTRIBUTES, EMPTY, MAX_KEY_BYTES, PRICE, PRODUCTS, Batch
from columnar_ingest.catalog.plans import computed, selected, without_empty
from columnar_ingest.catalog.syntax.base import FAULT, NO_TEXT, Findings, examples, is_clean, known_clean
from columnar_ingest.catalog.values import (
    EITHER_WAY,
    NOT_A_DATE,
    currencies,
    has_passed,
    less_percent,
    multiplied,
    read_percentages,
    read_prices,
    read_quantities,
    read_signed,
    shown_separator,
)
from columnar_ingest.catalog.words import AVAILABILITY, SKU_STATUS, STATUS, recoded

_DESCRIBES, _SUPERSEDED, _POSITION = "_describes", "_superseded", "_position"
_STARTS = pl.col(PRODUCT).ne_missing(pl.col(PRODUCT).shift()) | pl.col(PRODUCT).is_null()

_TEXTS = (
    clean(pl.col("title", "brand", "category", "url")),
    # Descriptions are most of a feed's bytes, and stripping would copy them all.
    pl.when(pl.col("description").str.contains(r"\S")).then("description"),
)
_TAGS_IN_TEXT = pl.col("tags").str.extract_all(r"[^,\s](?:[^,]*[^,\s])?")
_TAGS_IN_LIST = pl.col("tags").list.eval(clean(pl.element())).list.drop_nulls()
_ANY_TAGS = pl.when(pl.col("tags").list.len() > 0).then("tags")

# A character is at most four bytes.
_NAME = clean(pl.col("name")).str.head(MAX_KEY_BYTES // 4)

_SHOWN = 500

_UNKNOWN_WORDS = {
    "availability": "Words for availability that are not known were read as null: {}.",
    "sku_status": "Words for a SKU's status that are not known were read as switched off: {}.",
}
_LIKELY_CURRENCY = "The feed names no currency, and {} was taken. If that is wrong, set the flow's `currency`."
_BELOW_ZERO = "it takes the price below zero"
_THOUSANDS = (
    "Quantities such as 1.200 were read as thousands, since the feed's prices show no decimal separator. "
    "If they are fractions, set `decimal_separator` in the flow's configuration."
)


def arrange(rows: Rows, findings: Findings) -> Rows:
    """The rows with their keys, by product, each product's own row first. Of one key twice, the last counts."""
    rows = _sorted(rows)
    describes = rows.field("title").is_not_null() if rows.is_product is None else rows.is_product
    frame = computed(
        rows.frame,
        clean(rows.product).alias(PRODUCT),
        clean(rows.sku).alias(SKU),
        rows.is_sku.fill_null(False).alias(IS_SKU),
        describes.fill_null(False).alias(_DESCRIBES),
    )
    if findings.cut and not rows.nested:
        frame = _without_last_product(frame, continued=rows.continued)
    frame = frame.with_columns(_STARTS.alias(IS_FIRST))
    if not _in_order(frame, explicit=rows.is_product is not None):
        frame = _by_product(_without_repeated_skus(frame, findings), findings, explicit=rows.is_product is not None)
    rows = _with_words(_with_sku_fields(replace(rows, frame=frame, findings=findings)))
    _report_missing_variants(rows)
    return replace(rows, shown_separator=_separator_for_quantities(rows))


def split(rows: Rows, size: int) -> list[Rows]:
    """Arranged rows in parts of `size` whole products."""
    if 0 < rows.frame[IS_FIRST].sum() <= size:
        return [rows]
    starts = rows.frame[IS_FIRST].arg_true().gather_every(size).to_list()
    return [replace(rows, frame=rows.frame[start:end]) for start, end in pairwise([*starts, rows.frame.height])]


def _sorted(rows: Rows) -> Rows:
    """Without the columns that nothing reads, which are most of an export's."""
    if rows.order is None:
        return rows
    order = rows.frame.select(pl.arg_sort_by(rows.order, maintain_order=True)).to_series()
    rows = replace(rows, order=None)
    read = {*rows.columns(), FAULT}
    filled, empty = without_empty(rows.frame[[name for name in rows.frame.columns if name in read]])
    return replace(rows, frame=filled[order].with_columns(**empty))


def _without_last_product(frame: pl.DataFrame, *, continued: bool) -> pl.DataFrame:
    """The cut may have taken some of its rows, unless it is an item that stands alone."""
    product = pl.col(PRODUCT)
    return frame.remove((product == product.last()) & (product.last().ne_missing(pl.col(SKU).last()) | continued))


def _in_order(frame: pl.DataFrame, *, explicit: bool) -> bool:
    def unique(key: str, where: str) -> pl.Expr:
        keys = pl.col(key).filter(where)
        return keys.n_unique() == keys.len()

    first_describes = pl.col(IS_FIRST) == pl.col(_DESCRIBES) if explicit else ~pl.col(IS_FIRST) | pl.col(_DESCRIBES)
    checks = selected(frame, a=unique(PRODUCT, IS_FIRST), b=unique(SKU, IS_SKU), c=first_describes.all())
    return all(checks.collect(engine="in-memory").row(0))


def _repeated(key: str, among: str) -> pl.Expr:
    keys = pl.when(pl.col(among) & pl.col(PRODUCT).is_not_null()).then(key)
    return keys.is_not_null() & ~keys.is_last_distinct()


def _report(kind: str, keys: pl.Series, findings: Findings) -> None:
    if keys.len():
        findings.notes.append(
            f"{keys.len():,} duplicate {kind} ids ({examples(keys.unique(maintain_order=True))}): "
            "the last record of each was used."
        )


def _without_repeated_skus(frame: pl.DataFrame, findings: Findings) -> pl.DataFrame:
    frame = frame.with_columns(_repeated(SKU, IS_SKU).alias(_SUPERSEDED))
    _report("SKU", frame[SKU].filter(frame[_SUPERSEDED]), findings)
    return frame.with_columns(pl.col(IS_SKU) & ~pl.col(_SUPERSEDED))


def _by_product(frame: pl.DataFrame, findings: Findings, *, explicit: bool) -> pl.DataFrame:
    outranked = pl.col(_SUPERSEDED)
    if explicit:
        outranked = _repeated(PRODUCT, _DESCRIBES)
        _report("product", frame.select(pl.col(PRODUCT).filter(outranked)).to_series(), findings)
    frame = frame.with_row_index(_POSITION).sort(PRODUCT, ~pl.col(_DESCRIBES), outranked, _POSITION)
    frame = frame.with_columns(_STARTS.alias(IS_FIRST))
    if not explicit:
        return frame
    orphaned = pl.col(IS_FIRST) & ~pl.col(_DESCRIBES) & pl.col(PRODUCT).is_not_null()
    if (absent := frame.filter(orphaned)[PRODUCT]).len():
        findings.reasons.append(f"{absent.len():,} products are missing, though their SKUs came: {examples(absent)}.")
    orphan = fault(orphaned, "product", pl.col(SKU), "the feed has this SKU but not its product's own record")
    return frame.with_columns(pl.coalesce(FAULT, orphan))


def _with_sku_fields(rows: Rows) -> Rows:
    """With those that are read more than once as columns."""
    names = [name for name in (*NUMERIC_FIELDS, "availability", "sku_status") if rows.field(name) is not NO_TEXT]
    frame = computed(rows.frame, *(rows.fields[name].alias(f"_{name}") for name in names))
    columns = {name: pl.col(f"_{name}") for name in names}
    columns |= {name: known_clean(column) for name, column in columns.items() if is_clean(rows.fields[name])}
    return replace(rows, frame=frame, fields={**rows.fields, **columns})


def _with_words(rows: Rows) -> Rows:
    """Words are looked up for the whole feed, so that one note has all that are unknown."""
    frame, fields = rows.frame, dict(rows.fields)
    for name, vocabulary in (("availability", AVAILABILITY), ("sku_status", SKU_STATUS)):
        if rows.field(name) is not NO_TEXT:
            texts = frame.select(pl.when(IS_SKU).then(fields[name])).to_series()
            meanings, unknown = recoded(texts, vocabulary, keep_unknown=name == "sku_status")
            frame, fields[name] = frame.with_columns(meanings.alias(f"_{name}")), known_clean(pl.col(f"_{name}"))
            if unknown:
                rows.findings.notes.append(_UNKNOWN_WORDS[name].format(examples(unknown)))
    return replace(rows, frame=frame, fields=fields)


def _report_missing_variants(rows: Rows) -> None:
    if rows.has_variants is None:
        return
    product = pl.col(PRODUCT)
    alone = pl.col(IS_FIRST) & pl.col(IS_FIRST).shift(-1, fill_value=True) & ~pl.col(IS_SKU) & product.is_not_null()
    if (ids := rows.frame.select(product.filter(alone & rows.has_variants)).to_series()).len():
        rows.findings.notes.append(
            f"{ids.len():,} variable products have no variation in the feed, and so no SKU or price: {examples(ids)}."
        )


def _separator_for_quantities(rows: Rows) -> str | None:
    quantity = rows.field("quantity")
    if rows.decimal_separator or quantity is NO_TEXT:
        return None
    if not rows.frame.select(quantity.str.contains(r"[.,][0-9]{3}").any()).item():
        return None
    return shown_separator(pl.concat(rows.frame.select(rows.field(name).alias(name) for name in PRICE_FIELDS)))


@dataclass(frozen=True)
class Locale:
    """What reading a value depends on, apart from its text. `upcoming` collects when a sale will start or end."""

    now: datetime
    zone: tzinfo
    decimal_separator: str | None
    currency: str | None
    upcoming: list[datetime] = field(default_factory=list)


def build_batch(rows: Rows, locale: Locale) -> Batch:
    products = _products(rows)
    skus, unreadable = _skus(rows, locale)
    attributes = _attributes(rows)
    rejects = pl.concat([_faults(rows), *unreadable])
    if rejects.height:
        rejected = rejects["external_id"].drop_nulls().implode()

        def without(frame: pl.DataFrame, key: str) -> pl.DataFrame:
            return frame.filter(~pl.col(key).is_in(rejected))  # and so without null keys too

        products = without(products, "external_id")
        skus, attributes = without(skus, "product_external_id"), without(attributes, "product_external_id")
        indexable = pl.when(pl.col("external_id").str.len_bytes() <= MAX_KEY_BYTES).then("external_id")
        anonymous = pl.col("external_id").is_null()
        rejects = rejects.filter(~anonymous | (pl.col("field") == "id"))
        rejects = rejects.with_columns(indexable, pl.col("text").str.head(_SHOWN))
    return Batch(products, skus, attributes, rejects, find_gaps(rows, rejects))


def _products(rows: Rows) -> pl.DataFrame:
    fields = (rows.field(name).alias(name) for name in PRODUCT_FIELDS if name != "images")
    firsts = rows.frame.lazy().filter(IS_FIRST)  # lazily, so that only the columns that are read are filtered
    texts = firsts.select(pl.col(PRODUCT).alias("external_id"), *fields).collect(engine="in-memory")
    images = product_images(rows).alias("images")
    main = pl.col("image_url") if "image_url" in rows.fields else pl.col("images").list.first()
    status = recoded(texts["status"], STATUS, keep_unknown=True)[0]
    tags = _TAGS_IN_TEXT if texts["tags"].dtype == pl.String else _TAGS_IN_LIST
    products = computed(
        texts.hstack([images]), *_TEXTS, tags, image_url=clean(main), status=pl.lit(status).fill_null(ACTIVE)
    )
    return products.with_columns(_ANY_TAGS)[PRODUCTS.names()]


def _skus(rows: Rows, locale: Locale) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    fields = (
        clean(rows.field(name)).alias(name)
        for name in (*SKU_FIELDS, *(name for name in ADJUSTMENTS if name in rows.fields))
    )
    texts = selected(rows.frame, PRODUCT, SKU, IS_SKU, *fields).collect(engine="in-memory")
    texts = texts if texts[IS_SKU].all() else texts.filter(IS_SKU)
    unreadable = []

    def checked(name: str, values: pl.Series, reasons: pl.Series | None) -> pl.Series:
        if reasons is not None and reasons.count():
            failed = pl.DataFrame([texts[PRODUCT], texts[name], reasons.alias("reason")]).drop_nulls("reason")
            unreadable.append(failed.select(external_id=PRODUCT, field=pl.lit(name), text=name, reason="reason"))
        return values

    def prices(name: str) -> pl.Series:
        amounts = checked(name, *read_prices(texts[name], locale.decimal_separator))
        if (factor := rows.factors.get(name)) is None:
            return amounts
        result = multiplied(amounts, rows.frame.filter(IS_SKU).select(factor.by).to_series(), factor.places)
        return checked(name, result, _reasons(amounts.is_not_null() & result.is_null(), "the amount is too large"))

    named = currencies(texts["price"].zip_with(texts["price"].is_not_null(), texts["sale_price"]))
    currency = pl.coalesce(pl.lit(named), pl.col("currency").str.to_uppercase(), pl.lit(locale.currency, pl.String))
    if rows.likely_currency and texts.select(currency.has_nulls()).item():
        currency = currency.fill_null(pl.lit(rows.likely_currency))
        rows.findings.notes.append(_LIKELY_CURRENCY.format(rows.likely_currency))

    def comparable(name: str) -> pl.Series:
        """The amounts of a second price, where they are in the SKU's currency."""
        amounts = prices(name)
        if not amounts.count() or not (own := currencies(texts[name])).count():
            return amounts
        foreign = texts.select(((currency != own) & (pl.lit(amounts) > 0)).fill_null(False)).to_series()
        if foreign.any():
            rows.findings.notes.append(f"Where `{name}` is in another currency than the price, it was ignored.")
        return pl.select(pl.when(~foreign).then(amounts)).to_series()

    usual = pl.lit(prices("price"))
    given = {name for name in ("sale_price", *ADJUSTMENTS) if name in texts and texts[name].count()}
    if "surcharge" in given:
        usual += pl.lit(checked("surcharge", *read_signed(texts["surcharge"], locale.decimal_separator))).fill_null(0)
        usual = usual.cast(PRICE, strict=False)
        checked("surcharge", texts["surcharge"], _reasons(texts.select(usual < 0).to_series(), _BELOW_ZERO))
    price, former = usual, pl.lit(comparable("regular_price"))
    if given - {"surcharge"}:
        sale = pl.lit(comparable("sale_price"))
        if "discount" in given:
            amount = pl.lit(checked("discount", *read_prices(texts["discount"], locale.decimal_separator)))
            sale = pl.when(amount > 0).then((usual - amount).cast(PRICE)).otherwise(sale)
        if "discount_percent" in given:
            percent = pl.lit(checked("discount_percent", *read_percentages(texts["discount_percent"])))
            sale = pl.when(percent > 0).then(less_percent(usual, percent)).otherwise(sale)
        is_lower = (sale < pl.coalesce(usual, former)).fill_null(True) & ((sale > 0) | rows.free_sales)
        on_sale = is_offer = texts.select(is_lower & sale.is_not_null()).to_series()
        for name, end in (("sale_starts", False), ("sale_ends", True)):
            moments = texts.select(pl.when(is_offer).then(name)).to_series()
            passed = has_passed(moments, locale.now, locale.zone, locale.upcoming, end=end)
            checked(name, passed, _reasons(moments.is_not_null() & passed.is_null(), NOT_A_DATE))
            on_sale = on_sale & (passed != end).fill_null(True)
        if "discount" in given:
            checked("discount", on_sale, _reasons(texts.select(pl.lit(on_sale) & (sale < 0)).to_series(), _BELOW_ZERO))
        price = pl.when(on_sale).then(sale).otherwise(usual)
    status = pl.col("sku_status").fill_null(ACTIVE)
    skus = selected(
        texts,
        pl.col(SKU).alias("external_id"),
        pl.col(PRODUCT).alias("product_external_id"),
        "code",
        "options",
        price=price,
        regular_price=pl.max_horizontal(usual, former),
        currency=currency,
        # A spreadsheet that wrote 4.00638E+12 has lost the digits for good.
        gtin=pl.when(~pl.col("gtin").str.contains(r"^[0-9][.,]?[0-9]*[eE]\+[0-9]+$")).then(
            _without_grouping(texts["gtin"])
        ),
        availability=pl.when(status == ACTIVE).then("availability").otherwise(pl.lit("out_of_stock")),
        quantity=checked("quantity", *_quantities(texts["quantity"], rows, locale)),
        status=status,
    )
    return skus.collect(engine="in-memory"), unreadable


def _without_grouping(barcodes: pl.Series) -> pl.Series:
    """A spreadsheet may show one as 4,006,381,333,931."""
    grouped = barcodes.str.contains(r"^[0-9]{1,3}(?:[.,'\s][0-9]{3}){2,4}$")
    return barcodes.str.replace_all(r"[^0-9]", "").zip_with(grouped, barcodes) if grouped.any() else barcodes


def _quantities(texts: pl.Series, rows: Rows, locale: Locale) -> tuple[pl.Series, pl.Series | None]:
    separator = locale.decimal_separator or rows.shown_separator
    quantities, failed = read_quantities(texts, separator)
    if failed is None:
        return quantities, None
    if separator is None and texts.str.contains(EITHER_WAY).any():
        rows.findings.notes.append(_THOUSANDS)
    return quantities, _reasons(failed, "not a number")


def _reasons(failed: pl.Series, reason: str) -> pl.Series | None:
    return pl.select(pl.when(failed).then(pl.lit(reason))).to_series() if failed.any() else None


def _attributes(rows: Rows) -> pl.DataFrame:
    parts = [_pairs(rows.frame, attribute) for attribute in rows.attributes if attribute.value is not NO_TEXT]
    if not parts:
        return EMPTY.attributes
    pairs = (
        pl.concat(parts).with_columns(clean(pl.col("value"))).drop_nulls(["name", "value"]).collect(engine="in-memory")
    )
    names = pairs["name"].unique()
    if not names.to_frame().select(_NAME).to_series().equals(names):
        pairs = pairs.with_columns(_NAME).drop_nulls("name")
        names = pairs["name"].unique()
    if rises(pairs["owner"]):
        return pairs[ATTRIBUTES.names()]
    # One number for an owner and a name is several times quicker to tell apart than their three texts.
    key = pl.col("owner") * 2**32 + pl.col("name").cast(pl.Enum(names)).to_physical()
    return pairs[ATTRIBUTES.names()].filter(pairs.select(key.is_first_distinct()).to_series())


def _pairs(frame: pl.DataFrame, attribute: Attribute) -> pl.LazyFrame:
    of_sku = attribute.of_sku if isinstance(attribute.of_sku, pl.Expr) else pl.lit(attribute.of_sku)
    pairs = selected(
        frame,
        owner=pl.int_range(pl.len(), dtype=pl.UInt64) * 2 + of_sku.cast(pl.UInt64),
        product_external_id=PRODUCT,
        sku_external_id=pl.when(of_sku).then(SKU),
        name=attribute.name,
        value=attribute.value,
        counts=pl.when(of_sku).then(IS_SKU).otherwise(IS_FIRST),
    )
    pairs = pairs.filter("counts", pl.col("value").is_not_null())
    return pairs if pairs.collect_schema()["value"] == pl.String else pairs.explode("name", "value")


def _faults(rows: Rows) -> pl.DataFrame:
    """Records that their reader could not trust, and keys that are missing or too long."""
    product, sku, found = pl.col(PRODUCT), pl.col(SKU), pl.col(FAULT).struct
    too_long = f"longer than {MAX_KEY_BYTES} bytes"
    described = pl.coalesce(found.field("text"), rows.field("title"), sku, rows.field("code"))
    checks = [
        (product.is_null(), pl.lit("id"), described, pl.lit("the record has no id")),
        (product.str.len_bytes() > MAX_KEY_BYTES, pl.lit("id"), product, pl.lit(too_long)),
        (found.field("reason").is_not_null(), *map(found.field, ("field", "text", "reason"))),
        (pl.col(IS_SKU) & sku.is_null(), pl.lit("sku_id"), rows.field("code"), pl.lit("a SKU has no id")),
        (pl.col(IS_SKU) & (sku.str.len_bytes() > MAX_KEY_BYTES), pl.lit("sku_id"), sku, pl.lit(too_long)),
    ]
    if not rows.frame.select(pl.any_horizontal(check[0] for check in checks).any()).item():
        return EMPTY.rejects
    return pl.concat(
        rows.frame.select(external_id=product, field=name, text=text, reason=reason, failed=failed)
        .filter("failed")
        .drop("failed")
        for failed, name, text, reason in checks
    )
