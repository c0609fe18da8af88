"""Heureka's XML: each `SHOPITEM` is a SKU, and an `ITEMGROUP_ID` makes several one product."""

import polars as pl

from columnar_ingest.catalog.formats.base import Attribute, Format, Rows, first_filled, listed
from columnar_ingest.catalog.formats.parts import (
    BACKORDER,
    IN_STOCK,
    OUT_OF_STOCK,
    Cells,
    group_id,
    note_items,
    with_params,
)
from columnar_ingest.catalog.syntax.base import NO_TEXT, Table, plain_name
from columnar_ingest.catalog.syntax.xml_table import XmlTable

_PORTALS = {"cz": "CZK", "sk": "EUR"}
_DAYS = r"(?:[.,]0+)?(?i:\s*(?:de[nň]|dn\pL+|days?))?"


def _recognises(table: Table) -> bool:
    """Shoptet's own export has the same root and records, but other fields, and its variants inside them."""
    if not (isinstance(table, XmlTable) and plain_name(table.root) == "shop" and table.record.upper() == "SHOPITEM"):
        return False
    has_price = table.has("PRICE_VAT") or (table.has("ITEM_ID") and not table.has("PRICE"))
    return table.has("PRODUCTNAME", "PRODUCT") and has_price and not table.has("VARIANT", "VARIANTS")


def _rows(table: Table) -> Rows:
    assert isinstance(table, XmlTable)
    cell = Cells(table)
    item, group, days = cell("ITEM_ID"), group_id(cell("ITEMGROUP_ID")), cell("DELIVERY_DATE")
    if not table.has("ITEM_ID"):  # which was once optional
        item = cell("URL")
        table.findings.notes.append("No item has an ITEM_ID, so each is known by its URL.")
    if table.has("PRICE"):
        is_net = table.column("PRICE").is_not_null() & cell("PRICE_VAT").is_null()
        result = "They were loaded without a price, since PRICE may lack the tax."
        note_items(table, table.frame, item, is_net, "items have a PRICE and no PRICE_VAT", result)
    frame = with_params(table.frame, _params(table), group)
    images = {f"_{name}": table.every(name) for name in ("IMGURL", "IMGURL_ALTERNATIVE") if table.has(name)}
    frame = frame.with_columns(**images)
    fields = {
        "title": cell("PRODUCTNAME", "PRODUCT"),
        "description": cell.raw("DESCRIPTION"),
        "brand": cell("MANUFACTURER", "BRAND"),
        "category": cell("CATEGORYTEXT").str.replace(r"(?i)^heureka\.\w+\s*\|", ""),
        "url": cell("URL"),
        "images": listed(*map(pl.col, images)),
        "code": cell("PRODUCTNO", "SKU"),
        "options": pl.col("_options"),
        "price": cell("PRICE_VAT"),
        "regular_price": cell("PRICE_BEFORE_DISCOUNT"),
        "currency": cell("CURRENCY"),
        "gtin": cell.number("EAN", "ISBN"),
        "availability": pl.when(days.str.contains(rf"^0+{_DAYS}$"))
        .then(IN_STOCK)
        .when(days.str.contains(rf"^(?i:do\s+)?[0-9]{{1,3}}(?:\s*[-–]\s*[0-9]{{1,3}})?{_DAYS}$"))
        .then(BACKORDER)
        .when(days.str.contains("^-[0-9]"))
        .then(OUT_OF_STOCK)
        .when(days.str.contains("[0-9]{4}"))
        .then(pl.lit("preorder"))
        .otherwise(days),
    }
    return Rows(
        frame,
        product=first_filled(group, item),
        sku=item,
        fields=fields,
        attributes=[Attribute(pl.col("_names"), pl.col("_values"), of_sku=True)],
        flat=True,
        likely_currency=_portals_currency(table),
        used={*cell.used, "imgurl", "imgurlalternative", "paramparamname", "paramval"},
    )


def _params(table: XmlTable) -> pl.DataFrame:
    """A row for each `VAL`, of which a `PARAM` may have several."""
    params, values = table.inside("PARAM", name="PARAM/PARAM_NAME"), table.inside("PARAM/VAL", value="PARAM/VAL")
    return values.with_columns(params["name"].gather(params["place"].search_sorted(values["place"]) - 1))


def _portals_currency(table: Table) -> str | None:
    """The feed names none. Its categories may name the portal, and else the shop's own domain is likely to."""
    for name, country in (("CATEGORYTEXT", r"(?i)^heureka\.(\w+)"), ("URL", r"^https?://[^/]+\.(\w+)(?:/|$)")):
        if (column := table.column(name)) is not NO_TEXT:
            found = table.frame.head(1000).select(column.str.extract(country).str.to_lowercase().drop_nulls().unique())
            if found.height == 1:
                return _PORTALS.get(found.item())
    return None


FORMATS = [Format("heureka_xml", Table, _recognises, _rows)]
