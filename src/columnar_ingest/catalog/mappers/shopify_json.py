"""Shopify's JSON: `products.json` of the storefront and of Admin REST, and a bulk operation's JSON Lines."""

import polars as pl

from columnar_ingest.catalog.formats.json import SOURCE, Records
from columnar_ingest.catalog.formats.table import FAULT
from columnar_ingest.catalog.mappers.rows import NUMERIC_FIELDS, Attribute, Rows, fault, joined
from columnar_ingest.catalog.mappers.shopify_csv import availability, without_default

_PRODUCT = {
    "id": "id",
    "title": "title",
    "handle": "handle",
    "description": "body_html",
    "brand": "vendor",
    "category": "product_type",
    "status": "status",
    "image_url": "images[0].src",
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
    "url": ["onlineStoreUrl"],
    "image_url": ["featuredMedia.preview.image.url", "featuredImage.url", "image.url", "originalSrc", "src", "url"],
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


def recognises(records: Records) -> bool:
    own = {"handle", "body_html", "vendor", "product_type"}
    return any(
        isinstance(variants := record.get("variants"), list)
        and (own & record.keys() or ("title" in record and all(isinstance(v, dict) and "price" in v for v in variants)))
        for record in records.sample
    )


def rows(records: Records) -> Rows:
    tags = "tags[*]" if any(isinstance(record.get("tags"), list) for record in records.sample) else "tags"
    paths = {**_PRODUCT, "tags": tags, **{name: f"variants[*].{path}" for name, path in _VARIANT.items()}}
    products = records.read(paths, optional=["image_url", "option_names", "tags"], numeric=NUMERIC_FIELDS)
    unlisted = fault(pl.col("variant_id").is_null(), "variants", pl.col("title"), "the product has no list of variants")
    frame = products.with_columns(
        pl.coalesce(FAULT, unlisted),
        *(pl.col("option_names").list.get(n - 1, null_on_oob=True).alias(f"name{n}") for n in (1, 2, 3)),
        is_sku=pl.col("variant_id").list.len() > 0,
        is_product=pl.int_range(pl.len()),
    ).explode(*_VARIANT, empty_as_null=True)
    options = [without_default(pl.col(f"option{n}")) for n in (1, 2, 3)]
    shop = pl.col(SOURCE).str.extract(r"^(https?://[^/]+(?:/[a-z]{2}(?:-[a-z]{2})?)?)/products\.json")
    stock = availability(pl.col("quantity"), tracked=pl.col("tracker").is_not_null(), policy=pl.col("policy"))
    return Rows(
        frame,
        product=pl.col("id"),
        sku=pl.col("variant_id"),
        is_product=pl.col("is_product").ne_missing(pl.col("is_product").shift()),
        is_sku=pl.col("is_sku"),
        fields={
            **{name: pl.col(name) for name in paths},
            "url": shop + "/products/" + pl.col("handle"),
            "options": joined(*options),
            "availability": pl.coalesce("available", pl.when(pl.col("quantity").is_not_null()).then(stock)),
        },
        attributes=[Attribute(pl.col(f"name{n}"), options[n - 1], of_sku=True) for n in (1, 2, 3)],
        decimal_separator=".",
        nested=True,
    )


def recognises_bulk(records: Records) -> bool:
    return any(str(record.get("id")).startswith("gid://shopify/Product") for record in records.sample)


def bulk_rows(records: Records) -> Rows:
    paths = {f"{name} {n}": path for name, choices in _BULK.items() for n, path in enumerate(choices)}
    optional = [name for name in paths if name.startswith(("image_url", "url"))]
    lines = records.read(paths, optional=optional, numeric=[f"{name} 0" for name in NUMERIC_FIELDS])
    lines = lines.select(
        FAULT, *(pl.coalesce(f"{name} {n}" for n in range(len(choices))).alias(name) for name, choices in _BULK.items())
    )
    kind = pl.col("id").str.extract(r"^gid://shopify/(\w+)/")
    # A line with neither id nor parent can only be a product that lost its id.
    is_product = (kind == "Product").fill_null(pl.col("parent").is_null())
    is_variant = (kind == "ProductVariant").fill_null(False)
    images = lines.filter(~is_product, ~is_variant).drop_nulls("image_url").unique("parent", keep="first")
    frame = lines.filter(is_product | is_variant).join(
        images.select(id="parent", listed_image="image_url"), on="id", how="left", maintain_order="left"
    )
    product = pl.when(is_product).then("id").otherwise("parent")
    if records.findings.cut and images.height:  # a product's images may be in the part that is missing
        frame = frame.filter(product.is_in(images["parent"].implode()))
    options = pl.col("option_values").list.eval(without_default(pl.element()))
    return Rows(
        frame,
        product=_number(product),
        sku=_number(pl.col("id")),
        is_product=is_product,
        is_sku=is_variant,
        fields={
            **{name: pl.col(name) for name in _BULK},
            "image_url": pl.coalesce("image_url", "listed_image"),
            "options": pl.coalesce(options.list.join(" / "), without_default(pl.col("title"))),
            "availability": pl.col("available"),
        },
        attributes=[Attribute(pl.col("option_names"), options, of_sku=True)],
        decimal_separator=".",
    )


def _number(gid: pl.Expr) -> pl.Expr:
    return gid.str.replace(r"^gid://shopify/\w+/", "")
