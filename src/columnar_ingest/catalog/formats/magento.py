"""Magento 2's product CSV: every product is a row, and a configurable one names its children."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows, clean, first_filled, listed, references, word
from columnar_ingest.catalog.formats.dates import in_iso_order
from columnar_ingest.catalog.formats.parts import (
    BACKORDER,
    IN_STOCK,
    OUT_OF_STOCK,
    Cells,
    above_zero,
    as_options,
    each_of,
    first_item,
    is_no,
    split_pairs,
    telling_apart,
    with_pairs,
)
from columnar_ingest.catalog.lists import firsts, spread
from columnar_ingest.catalog.syntax.base import NO_TEXT, Findings, Table, examples, known_clean
from columnar_ingest.errors import InputError

_STARTS, _ENDS = ("special_price_from_date", "special_from_date"), ("special_price_to_date", "special_to_date")
_OTHER_DATES = ("created_at", "updated_at", "new_from_date", "new_to_date")
_DAY = r"^[0-9A-Za-z]+[-/., ]+[0-9A-Za-z]+[-/., ]+[0-9]+"
_AMONG_PAIRS = {"_brand": ["manufacturer", "brand"], "_gtin": ["gtin", "ean", "ean13", "upc"]}
_FEW_SPELLINGS = 4
_NAME = "[A-Za-z][A-Za-z0-9_]*"
# Files for import may have a pipe before the next path. A name may have one too, between spaces.
_NEXT_PATH = r"\|[^\s/|][^/|]*/.*"


def _recognises(table: Table) -> bool:
    own = table.has(
        "attribute_set_code", "configurable_variations", "product_online", "store_view_code", "product_websites"
    )
    return table.has("sku") and table.has("product_type") and own


def _rows(table: Table) -> Rows:
    if not table.has("price"):
        raise InputError("The Magento CSV has no price column. Export the products with all attributes.")
    cell, key, parent = Cells(table), known_clean(pl.col("_key")), known_clean(pl.col("_parent"))
    frame = _without_store_views(cell, table.frame.rechunk().with_columns(_key=cell.code("sku")))
    texts = frame.select("_key", named=cell.raw("configurable_variations"), more=cell.raw("additional_attributes"))
    found = Findings(cut=table.findings.cut)  # apart, so that the notes have one order
    # Each of the three keeps only one core busy.
    with ThreadPoolExecutor(2, thread_name_prefix="transform") as pool:
        more = pool.submit(_additional, texts)
        arranged = pool.submit(_with_parents, frame, texts, more, found)
        rows = _described(cell, frame, key, parent)
        frame = arranged.result()
    table.findings.notes += found.notes
    if table.findings.cut:  # their parents may be in the part that is missing
        frame = frame.remove(_is_hidden(cell) & parent.is_null())
    return replace(rows, frame=frame, lacks_id=_under_nameless(cell, frame))


def _is_hidden(cell: Cells) -> pl.Expr:
    return cell.raw("visibility").str.contains(r"(?i)^\s*(?:not visible|1\s*$)")


def _spellings(frame: pl.DataFrame, code: pl.Expr) -> Callable[[Callable[[pl.Expr], pl.Expr]], pl.Expr]:
    """Gives whether a test holds for each row's `code`, which it tries once on each of the few that there are."""
    distinct = frame.select(text=code.unique().drop_nulls().sort())

    def where(test: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
        found = distinct.filter(test(pl.col("text")))["text"].to_list()
        if len(found) > _FEW_SPELLINGS:
            return code.is_in(found).fill_null(False)
        return pl.any_horizontal(False, *map(code.eq_missing, found))

    return where


def _described(cell: Cells, frame: pl.DataFrame, key: pl.Expr, parent: pl.Expr) -> Rows:
    """What the columns mean, and those that `_with_parents` adds to `frame`."""
    table, is_child, is_hidden = cell.table, parent.is_not_null(), _is_hidden(cell)
    kinds = _spellings(frame, cell.raw("product_type"))

    def is_of_kind(*wanted: str) -> pl.Expr:
        return kinds(lambda kind: word(kind).str.strip_suffix(" product").is_in(wanted))

    online = _spellings(frame, cell.number("product_online", "status"))
    is_off = online(lambda text: is_no(text) | text.str.contains("(?i)^(?:2|disabled)$"))
    is_unmanaged = is_no(cell("manage_stock")) & is_no(cell("use_config_manage_stock").fill_null("0"))
    in_stock, sold_out = cell("is_in_stock"), ~above_zero(cell("qty"))
    stock = _spellings(frame, in_stock)
    # For a bundle, it is the percentage of the price that is paid.
    special, is_bundle = cell("special_price"), is_of_kind("bundle")
    paid = (
        pl.when(is_bundle)
        .then(special)
        .str.strip_chars("'% \xa0")
        .str.replace(",", ".")
        .cast(pl.Decimal(20, 6), strict=False)
    )
    percent_off = pl.when(paid.is_between(0, 100)).then((100 - paid).cast(pl.String)).otherwise(special)
    if (dynamic := frame.select(key.filter(is_bundle, cell("bundle_price_type") == "dynamic")).to_series()).len():
        table.findings.notes.append(
            f"{dynamic.len():,} bundles cost what the buyer's choices add up to ({examples(dynamic)}). "
            "Their own `price` was taken, which may be empty."
        )
    starts, ends = _sale_dates(cell, frame)
    base, own = cell("base_image", "image"), cell.raw("base_image")
    # These are nearly always the base image again.
    others = [
        cell(*names)
        for names in (("small_image",), ("thumbnail_image", "thumbnail"))
        if frame.select(
            pl.any_horizontal(one.is_not_null() & one.ne_missing(own) for one in map(cell.raw, names)).any()
        ).item()
    ]
    images = [pl.when(image != "no_selection").then(image) for image in (base, *others)]
    return Rows(
        frame,
        product=first_filled(parent, key),
        sku=key,
        is_product=~is_child,
        is_sku=~is_of_kind("configurable", "grouped"),
        has_variants=is_of_kind("configurable"),
        fields={
            "title": cell.raw("name"),
            "description": pl.coalesce(cell.raw("description"), cell.raw("short_description")),
            "brand": pl.coalesce(cell("manufacturer", "brand"), "_brand"),
            "category": first_item(clean(cell.raw("categories")), ",").str.replace(_NEXT_PATH, ""),
            "status": pl.when(is_off).then(pl.lit("draft")).when(is_hidden).then(pl.lit("unlisted")),
            "sku_status": pl.when(is_child & is_off).then(pl.lit("disabled")),
            "images": listed(*images, references(cell("additional_images"))),
            "code": key,
            "options": pl.col("_options"),
            "price": cell("price"),
            "sale_price": known_clean(pl.when(~is_bundle).then(special)),
            "discount_percent": pl.when(is_bundle).then(percent_off),
            "sale_starts": starts,
            "sale_ends": ends,
            "gtin": pl.coalesce(cell.number("gtin", "ean", "upc"), "_gtin"),
            "quantity": known_clean(pl.when(~is_unmanaged & ~is_bundle).then(cell("qty"))),
            "availability": pl.when(is_unmanaged)
            .then(IN_STOCK)
            .when(stock(lambda text: is_no(text) | text.str.contains("(?i)^out")))
            .then(OUT_OF_STOCK)
            .when(sold_out & ~is_bundle)
            .then(pl.when(above_zero(cell("allow_backorders"))).then(BACKORDER).otherwise(OUT_OF_STOCK))
            .when(stock(above_zero) | (in_stock.is_null() & cell("qty").is_not_null()))
            .then(IN_STOCK)
            .otherwise(in_stock),
        },
        attributes=[
            Attribute(pl.col("_option_names"), pl.col("_option_values"), of_sku=is_child),
            Attribute(pl.col("_names"), pl.col("_values"), of_sku=is_child),
        ],
        order=pl.col("_place"),
        nested=True,
        free_sales=True,
        used=cell.used,
    )


def _under_nameless(cell: Cells, frame: pl.DataFrame) -> pl.Expr | None:
    """The children of a configurable product that has lost its code. Their own stand in for it."""
    if not frame["_key"].has_nulls():
        return None
    named = cell("configurable_variations").str.extract_all(r"\bsku=[^,;|]+").explode().str.strip_prefix("sku=")
    keys = frame.filter(pl.col("_key").is_null()).select(named.str.strip_chars().drop_nulls()).to_series()
    return pl.col("_parent").is_null() & pl.col("_key").is_in(keys.to_list()) if keys.len() else None


def _without_store_views(cell: Cells, frame: pl.DataFrame) -> pl.DataFrame:
    """Such a row holds what one view overrides, unless it is all that the file has of a whole product."""
    if (view := cell("store_view_code")) is NO_TEXT:
        return frame
    key, is_view = pl.col("_key"), view.is_not_null() & (view != "admin")
    is_whole = is_view & cell("name").is_not_null() & ~key.is_in(key.filter(~is_view).implode())
    overrides = is_view & ~(is_whole & pl.when(is_whole).then(key).is_first_distinct())
    if (priced := frame.filter(overrides, cell("price", "special_price").is_not_null())["_key"]).len():
        cell.table.findings.notes.append(
            f"{priced.len():,} rows give a store view a price of its own ({examples(priced)}). The default was used."
        )
    return frame.remove(overrides)


def _pairs(texts: pl.DataFrame) -> pl.DataFrame:
    """Of each `text` such as `size=S,note=Wash, then dry`, where a value may be quoted."""
    parts, pairs, is_regular = _split(texts)
    if not is_regular or texts["text"].str.contains(";", literal=True).any():
        is_typed = texts["text"].str.contains(r";\s*\w+=|,\s\w+=|^\s")  # by hand, for import
        if is_typed.any():
            tidy = pl.col("text").str.strip_chars().str.replace_all(r"[,;]\s*(\w+=)", ",$1")
            parts, pairs, is_regular = _split(texts.with_columns(tidy))
    if not is_regular:
        starts = parts["text"].str.contains(f"^{_NAME}=") | parts["record"].ne_missing(parts["record"].shift())
        whole_parts = parts.group_by(starts.cum_sum().alias("pair"), maintain_order=True)
        parts = whole_parts.agg(pl.exclude("text").first(), pl.col("text").str.join(",")).drop("pair")
        pairs = split_pairs(parts, "=").drop_nulls()
    if not pairs["value"].str.starts_with('"').any():
        return pairs
    unquoted = pl.col("value").str.extract(r'(?s)^"(.*)"$').str.replace_many({'""': '"', '"|"': "|"})
    return pairs.with_columns(pl.coalesce(unquoted, "value"))


def _split(texts: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, bool]:
    """The parts between the commas, the same as pairs, and whether each of them is one."""
    parts = texts.with_columns(pl.col("text").str.split(",")).explode("text")
    pairs = split_pairs(parts, "=")
    return parts, pairs, not pairs["value"].has_nulls() and pairs["name"].unique().str.contains(f"^{_NAME}$").all()


def _additional(texts: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
    """The pairs in `additional_attributes`, and a column for each field that may stand among them."""
    pairs = _pairs(texts.select(text=clean(pl.col("more"))).with_row_index("record").drop_nulls())
    return pairs, {column: _first_named(pairs, names, texts.height) for column, names in _AMONG_PAIRS.items()}


def _with_parents(
    frame: pl.DataFrame,
    texts: pl.DataFrame,
    further: Future[tuple[pl.DataFrame, dict[str, pl.Series]]],
    findings: Findings,
) -> pl.DataFrame:
    """With each child's `_parent` and options, and each row's attributes and `_place` in the order by product."""
    keys, lists = frame["_key"], texts.select(clean(pl.col("named")).str.split("|")).to_series()
    variations = each_of(lists).rename({"record": "owner"}).with_row_index("record")
    named = _pairs(variations)
    children = named.filter(name="sku").select(
        "record", "owner", _key=pl.col("value").str.strip_chars(), _parent=pl.lit(keys).gather("owner")
    )
    children = children.drop_nulls().remove(pl.col("_key") == pl.col("_parent"))
    if has_repeats := children["_key"].n_unique() < children.height:
        shared = children.unique(["_key", "_parent"]).filter(pl.col("_key").is_duplicated())["_key"].unique().sort()
        if shared.len():
            findings.notes.append(
                f"{shared.len():,} SKUs belong to several configurable products ({examples(shared)}): the last won."
            )
        children = children.filter(pl.col("_parent") == pl.col("_parent").last().over("_key"))
    rows = keys.to_frame().with_row_index("row")
    found = children.lazy().join(rows.lazy(), on="_key", how="left", maintain_order="left").collect(engine="streaming")
    if (absent := found.filter(pl.col("row").is_null())["_key"]).len() and not findings.cut:
        findings.notes.append(f"Configurable products name {absent.len():,} SKUs that have no row: {examples(absent)}.")
    found = found.drop_nulls("row")
    owners = (found.unique("row", keep="last") if has_repeats else found).sort("row")
    parents, variation = (spread(owners[name], owners["row"], frame.height) for name in ("_parent", "record"))
    options = named.remove(pl.col("name").is_in(["sku", "price", "display", "image", "default"]))
    own = with_pairs(variations["record"].to_frame(), options).drop("record")[variation]
    spelt = as_options(options, variations.height)[variation]
    more, fields = further.result()
    # Where the named options leave two children alike, the others are among their attributes.
    members = pl.DataFrame({"group": parents, "name": spelt}).drop_nulls("group")
    if (hashes := members.hash_rows()).n_unique() < members.height:
        alike = members["group"].filter(hashes.is_duplicated()).implode()
        options = (
            own.select(name="_names", value="_values").with_row_index("record").explode("name", "value").drop_nulls()
        )
        others = more.with_columns(group=parents.gather(more["record"])).filter(pl.col("group").is_in(alike))
        others = telling_apart(others).drop("group").join(options, ["record", "name"], "anti", maintain_order="left")
        spelt = as_options(pl.concat([options, others]).sort("record", maintain_order=True), frame.height)
    return with_pairs(frame, more).with_columns(
        _parent=parents,
        _options=spelt,
        _option_names=own["_names"],
        _option_values=own["_values"],
        # Each parent before its children, which by their rows' numbers is quicker than by their codes.
        _place=(spread(owners["owner"], owners["row"], frame.height) * 2 + 1).fill_null(rows["row"] * 2),
        **fields,
    )


def _first_named(pairs: pl.DataFrame, names: list[str], height: int) -> pl.Series:
    found = pairs.filter(pl.any_horizontal(pl.col("name") == name for name in names), pl.col("value") != "")
    return firsts(found["value"], found["record"], height)


def _sale_dates(cell: Cells, frame: pl.DataFrame) -> tuple[pl.Expr, pl.Expr]:
    """They are written as the admin's locale has them."""
    dates = [cell(*_STARTS), cell(*_ENDS)]
    if (special := cell("special_price")) is NO_TEXT:
        return NO_TEXT, NO_TEXT
    own = [date if date is NO_TEXT else pl.when(special.is_not_null()).then(date) for date in dates]
    starts, ends = in_iso_order(frame, own, [*dates, *map(cell.table.column, _OTHER_DATES)], cell.table.findings)
    # Magento honours the whole of a sale's last day.
    return starts, pl.coalesce(ends.str.extract(_DAY, 0), ends)


FORMATS = [Format("magento2_csv", Table, _recognises, _rows)]
