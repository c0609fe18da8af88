"""Shopify: the product CSV under its older and newer headers, `products.json`, and a bulk operation's JSON Lines."""

from math import prod

import polars as pl

from columnar_ingest.catalog.formats.base import (
    IS_FIRST,
    NUMERIC_FIELDS,
    Attribute,
    Cap,
    Format,
    Rows,
    among_fields,
    clean,
    fault,
    joined,
    listed,
    of_product,
    unguarded,
    word,
)
from columnar_ingest.catalog.formats.parts import is_no
from columnar_ingest.catalog.syntax.base import FAULT, NO_TEXT, Table, examples
from columnar_ingest.catalog.syntax.json import SOURCE, Records
from columnar_ingest.catalog.words import YES
from columnar_ingest.errors import InputError
from columnar_ingest.reader.document import read_document

_NO_OPTIONS = "Default Title"
_HANDLE = ("Handle", "URL handle")
_PRICE = ("Variant Price", "Price")
_CODE = ("Variant SKU", "SKU")
_SELLS_ON = rf"(?i)^\s*(?:continue|{YES.replace(',', '|')})\s*$"
_DETAILS = {
    "mpn": ("Google Shopping / MPN", "Google Shopping / Manufacturer part number (MPN)"),
    "condition": ("Google Shopping / Condition",),
}
# How many variants of a product Admin REST lists, and how many the storefront.
_CAPS = (100, 250)

_PRODUCT = {
    "id": "id",
    "title": "title",
    "handle": "handle",
    "description": "body_html",
    "brand": "vendor",
    "category": "product_type",
    "status": "status",
    "published": "published_at",
    "image_url": "images[0].src",
    "gallery": "images[*].src",
    "main_image": "image.src",
    "option_names": "options[*].name",
}
_VARIANT = {
    "variant_id": "id",
    "code": "sku",
    "price": "price",
    "regular_price": "compare_at_price",
    "gtin": "barcode",
    "available": "available",
    "quantity": "inventory_quantity",
    "tracker": "inventory_management",
    "policy": "inventory_policy",
    "option1": "option1",
    "option2": "option2",
    "option3": "option3",
    "variant_image": "featured_image.src",
}
# A bulk line has whatever its query asked for. Of several paths for one value, the first that is filled counts.
_BULK = {
    "id": ["id"],
    "parent": ["__parentId"],
    "title": ["title"],
    "description": ["descriptionHtml", "bodyHtml", "description"],
    "brand": ["vendor"],
    "category": ["productType"],
    "status": ["status"],
    "published": ["publishedAt"],
    "url": ["onlineStoreUrl"],
    "image_url": [
        "featuredMedia.preview.image.url",
        "featuredImage.url",
        "image.url",
        "originalSrc",
        "src",
        "url",
        "preview.image.url",
    ],
    "medium": ["mediaContentType"],
    "tags": ["tags[*]"],
    "code": ["sku"],
    "price": ["price"],
    "regular_price": ["compareAtPrice"],
    "gtin": ["barcode"],
    "available": ["availableForSale"],
    "quantity": ["inventoryQuantity"],
    "option_names": ["selectedOptions[*].name"],
    "option_values": ["selectedOptions[*].value"],
}


def _is_csv(table: Table) -> bool:
    own = table.has("URL handle", "Variant Price", "Variant SKU", "Option1 Value", "Body (HTML)")
    if not table.has(*_HANDLE) or own:
        return table.has(*_HANDLE)
    if not (table.has("Title") and table.has(*_PRICE)) or table.has("id"):
        return False
    # A list of doors or pans has a column Handle too. There it has words, or one handle has many titles.
    named = table.frame.select(handle=clean(table.column(*_HANDLE)), title=clean(table.column("Title"))).drop_nulls()
    handles = named["handle"]
    return handles.str.contains(" ").sum() * 2 <= handles.len() and handles.n_unique() * 2 >= named.n_unique()


def _csv_rows(table: Table) -> Rows:
    if not table.has(*_PRICE):
        raise InputError("The Shopify CSV has no Variant Price or Price column. Export products, not inventory.")
    column = table.column
    handle = clean(column(*_HANDLE))
    numbers = [n for n in (1, 2, 3) if n == 1 or column(f"Option{n} Value") is not NO_TEXT]
    values = [clean(column(f"Option{n} Value")) for n in numbers]
    # Escaped, so that ("a/b", "c") and ("a", "b/c") stay two SKUs.
    key_parts = [value.str.replace_all("/", "\\/", literal=True) for value in values]
    sku = pl.concat_str(handle, key_parts[0].fill_null(_NO_OPTIONS), *key_parts[1:], separator="/", ignore_nulls=True)
    options = [_without_default(value) for value in values]
    unpublished = is_no(clean(column("Published", "Published on online store")))
    quantity = clean(column("Variant Inventory Qty", "Inventory quantity"))
    is_sku = pl.coalesce(values[0], clean(column(*_PRICE)), clean(column(*_CODE))).is_not_null()
    return Rows(
        table.frame,
        product=handle,
        sku=sku,
        is_sku=is_sku,
        gallery=column("Image Src", "Product image URL"),
        lacks_sku_id=is_sku & values[0].is_null(),
        fields={
            "title": column("Title"),
            "description": column("Body (HTML)", "Description"),
            "brand": column("Vendor"),
            "category": pl.coalesce(column("Type"), column("Product Category")),
            "status": _status(column("Status"), unpublished),
            "image_url": column("Image Src", "Product image URL"),
            "images": listed(column("Variant Image", "Variant image URL")),
            "tags": column("Tags"),
            "code": unguarded(column(*_CODE)),
            "options": joined(*options),
            "price": column(*_PRICE),
            "regular_price": column("Variant Compare At Price", "Compare-at price"),
            "gtin": _gtin(table),
            "quantity": quantity,
            "availability": _availability(
                quantity,
                tracked=column("Variant Inventory Tracker", "Inventory tracker").is_not_null(),
                policy=column("Variant Inventory Policy", "Continue selling when out of stock"),
            ),
        },
        attributes=[
            *(
                Attribute(of_product(column(f"Option{n} Name")), option, of_sku=True)
                for n, option in zip(numbers, options, strict=True)
            ),
            *(Attribute(pl.lit(name), column(*h), of_sku=False) for name, h in _DETAILS.items() if table.has(*h)),
        ],
    )


def _status(status: pl.Expr, unpublished: pl.Expr) -> pl.Expr:
    """An active product need not be published. Before there was a status, one that was not published was a draft."""
    hidden = word(status).replace("active", "unpublished").fill_null("draft")
    return pl.when(unpublished).then(hidden).otherwise(status)


def _gtin(table: Table) -> pl.Expr:
    """Of `ean:4006381333931; asin:B000000000`, the first entry that has no type or that of a GTIN."""
    one, several = unguarded(table.column("Variant Barcode", "Barcode")), table.column("Variant Barcodes", "Barcodes")
    if several is NO_TEXT:
        return one
    first = several.str.extract(r"(?i)(?:^|;)[\s']*(?:(?:ean|upc|gtin|isbn|jan)[\w-]*\s*:)?([^;:]*[^;:\s])\s*(?:;|$)")
    return pl.coalesce(one, first)


def _is_null(records: Records, frame: pl.DataFrame, name: str, key: str, among: pl.Expr) -> pl.Series:
    """Whether each record's `key`, read as the column `name`, is null. One that was not asked for is not."""
    nothing = pl.repeat(False, frame.height, eager=True)
    if not frame[name].count() and not any(key in record for record in records.sample):
        return nothing
    rows, quoted = frame.select(pl.col(name).is_null() & among).to_series().arg_true().to_list(), f'"{key}"'.encode()
    found = [row for row, text in zip(rows, records.texts.take(rows), strict=True) if quoted in text]
    return nothing.scatter(found, True) if found else nothing


def _without_default(option: pl.Expr) -> pl.Expr:
    """Shopify gives a product without options one made-up option."""
    return pl.when(option != _NO_OPTIONS).then(option)


def _availability(quantity: pl.Expr, *, tracked: pl.Expr, policy: pl.Expr) -> pl.Expr:
    return (
        pl.when(~tracked | quantity.str.contains(r"^'?[0-9.,]*[1-9]"))
        .then(pl.lit("in_stock"))
        .when(quantity.is_not_null() & policy.str.contains(_SELLS_ON))
        .then(pl.lit("backorder"))
        .when(quantity.is_not_null())
        .then(pl.lit("out_of_stock"))
    )


def _is_json(records: Records) -> bool:
    own = {"handle", "body_html", "vendor", "product_type"}
    return any(
        isinstance(variants := record.get("variants"), list)
        and (own & record.keys() or ("title" in record and all(isinstance(v, dict) and "price" in v for v in variants)))
        for record in records.sample
    )


def _json_rows(records: Records) -> Rows:
    tags = "tags[*]" if any(isinstance(record.get("tags"), list) for record in records.sample) else "tags"
    paths = {**_PRODUCT, "tags": tags, **{name: f"variants[*].{path}" for name, path in _VARIANT.items()}}
    optional = ["image_url", "gallery", "main_image", "variant_image", "option_names", "tags", "published"]
    products = records.read(paths, optional=optional, numeric=NUMERIC_FIELDS)
    products, cap = _with_caps(records, products)
    unlisted = fault(pl.col("variant_id").is_null(), "variants", pl.col("title"), "the product has no list of variants")
    frame = products.with_columns(
        pl.coalesce(FAULT, unlisted),
        *(pl.col("option_names").list.get(n - 1, null_on_oob=True).alias(f"name{n}") for n in (1, 2, 3)),
        is_sku=pl.col("variant_id").list.len() > 0,
        is_product=pl.int_range(pl.len()),
        unpublished=_is_null(records, products, "published", "published_at", among=pl.lit(True)),
    ).explode(*_VARIANT, empty_as_null=True)
    frame = frame.with_columns(frame["is_product"].ne_missing(frame["is_product"].shift()))
    options = [_without_default(pl.col(f"option{n}")) for n in (1, 2, 3)]
    shop = pl.col(SOURCE).str.extract(r"^(https?://[^/]+(?:/[a-z]{2}(?:-[a-z]{2})?)?)/products\.json")
    stock = _availability(pl.col("quantity"), tracked=pl.col("tracker").is_not_null(), policy=pl.col("policy"))
    return Rows(
        frame,
        product=pl.col("id"),
        sku=pl.col("variant_id"),
        is_product=pl.col("is_product"),
        is_sku=pl.col("is_sku"),
        gallery=pl.when(IS_FIRST).then("gallery"),
        fields={
            **among_fields(paths),
            "status": _status(pl.col("status"), pl.col("unpublished")),
            "images": listed(pl.col("main_image"), pl.col("variant_image")),
            "url": shop + "/products/" + pl.col("handle"),
            "options": joined(*options),
            "availability": pl.coalesce("available", pl.when(pl.col("quantity").is_not_null()).then(stock)),
        },
        attributes=[Attribute(pl.col(f"name{n}"), options[n - 1], of_sku=True) for n in (1, 2, 3)],
        decimal_separator=".",
        nested=True,
        cap=cap,
        used=paths.values(),
    )


def _with_caps(records: Records, products: pl.DataFrame) -> tuple[pl.DataFrame, Cap | None]:
    """A list that stops at a cap gives no sign of it, but the product's `options` still have every value."""
    counts = products["variant_id"].list.len()
    if (longest := counts.max()) not in _CAPS:  # a longer list shows that a shorter one is not capped
        return products, None
    rows = (counts == longest).arg_true().to_list()
    capped: dict[int, list[str] | None] = {}
    for row, text in zip(rows, records.texts.take(rows), strict=True):
        listed = _option_values(text)
        used = [set(products[f"option{n}"][row]) for n in (1, 2, 3)]
        if not listed or any(values - came for values, came in zip(listed, used, strict=False)):
            capped[row] = None  # nothing tells a value that was dropped from one that was renamed past the cap
        elif prod(map(len, listed)) > counts[row]:
            capped[row] = sorted(set().union(*listed))
    if not capped:
        return products, None
    records.findings.notes.append(
        f"{len(capped):,} products may have more than the {longest!s} variants that Shopify lists "
        f"({examples(products['id'].gather(list(capped)))}). Those past the cap are neither loaded nor archived; "
        "the `shopify` client with credentials reads them all."
    )
    values = pl.Series(list(map(capped.get, range(products.height))), dtype=pl.List(pl.String))
    products = products.with_columns(capped=pl.int_range(pl.len()).is_in(list(capped)), option_values=values)
    return products, Cap(pl.col("capped"), pl.col("option_values"))


def _option_values(record: bytes) -> list[set[str]]:
    """The values of each option; none unless every option lists them."""
    match read_document(record)[0].load().get("options"):
        case list(options) if all(isinstance(o, dict) and isinstance(o.get("values"), list) for o in options):
            listed = [set(map(str, option["values"])) for option in options]
            return listed if all(listed) else []
    return []


def _is_bulk(records: Records) -> bool:
    return any(str(record.get("id")).startswith("gid://shopify/Product") for record in records.sample)


def _bulk_rows(records: Records) -> Rows:
    paths = {f"{name} {n}": path for name, choices in _BULK.items() for n, path in enumerate(choices)}
    optional = [name for name in paths if name.startswith(("image_url", "url", "published"))]
    lines = records.read(paths, optional=optional, numeric=[f"{name} 0" for name in NUMERIC_FIELDS])
    lines = lines.select(
        FAULT, *(pl.coalesce(f"{name} {n}" for n in range(len(choices))).alias(name) for name, choices in _BULK.items())
    )
    kind = pl.col("id").str.extract(r"^gid://shopify/(\w+)/")
    # A line with neither id nor parent can only be a product that lost its id.
    is_product = (kind == "Product").fill_null(pl.col("parent").is_null())
    # Images and metafields may come without an id too, but have none of a variant's fields.
    as_variant = pl.any_horizontal(
        pl.col("price", "code", "gtin", "available", "quantity", "option_names").is_not_null()
    )
    is_variant = (kind == "ProductVariant").fill_null(pl.col("parent").is_not_null() & as_variant)
    unpublished = _is_null(records, lines, "published", "publishedAt", is_product)
    # A shop behind a password has no URL for any product.
    if not lines["published"].count() and lines["url"].count():
        unpublished |= _is_null(records, lines, "url", "onlineStoreUrl", is_product)
    lines = lines.with_columns(unpublished=unpublished)
    is_still = ~pl.coalesce("medium", kind, pl.lit("")).str.contains("(?i)video|model")
    images = lines.filter(~is_product, ~is_variant, is_still).drop_nulls("image_url")
    galleries = images.group_by(id="parent").agg(gallery="image_url")
    frame = lines.filter(is_product | is_variant).join(galleries, on="id", how="left", maintain_order="left")
    product = pl.when(is_product).then("id").otherwise("parent")
    if records.findings.cut and images.height:  # a product's images may be in the part that is missing
        frame = frame.filter(product.is_in(images["parent"].implode()))
    options = pl.col("option_values").list.eval(_without_default(pl.element()))
    return Rows(
        frame,
        product=_number(product),
        sku=_number(pl.col("id")),
        is_product=is_product,
        is_sku=is_variant,
        gallery=pl.when(IS_FIRST).then("gallery"),
        fields={
            **among_fields(_BULK),
            "status": _status(pl.col("status"), pl.col("unpublished")),
            "image_url": pl.coalesce("image_url", pl.col("gallery").list.first()),
            "images": pl.col("gallery"),
            "options": pl.coalesce(options.list.join(" / "), _without_default(pl.col("title"))),
            "availability": pl.col("available"),
        },
        attributes=[Attribute(pl.col("option_names"), options, of_sku=True)],
        decimal_separator=".",
        used=paths.values(),
    )


def _number(gid: pl.Expr) -> pl.Expr:
    return gid.str.replace(r"^gid://shopify/\w+/", "")


FORMATS = [
    Format("shopify_csv", Table, _is_csv, _csv_rows),
    Format("shopify_json", Records, _is_json, _json_rows),
    Format("shopify_bulk", Records, _is_bulk, _bulk_rows),
]
