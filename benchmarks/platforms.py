"""The generated catalogue of `benchmarks.feeds`, as further shop systems export it."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator
from typing import TextIO
from xml.sax.saxutils import escape

from benchmarks.feeds import FORMATS as FIRST_FORMATS
from benchmarks.feeds import Product

Writer = Callable[[TextIO, Iterable[Product]], None]
Rows = Iterator[list[object]]


def _table(header: str, rows: Callable[[Product], Rows], delimiter: str = ",") -> Writer:
    def write(file: TextIO, products: Iterable[Product]) -> None:
        writer, names = csv.writer(file, delimiter=delimiter, lineterminator="\n"), header.split("|")
        writer.writerow(names)
        writer.writerows(row + [""] * (len(names) - len(row)) for product in products for row in rows(product))

    return write


def _wix(p: Product) -> Rows:
    sizes = ";".join(v.size for v in p.variants)
    head = [
        p.title,
        p.body,
        p.image.rpartition("/")[2],
        p.type,
        p.vendor,
        p.variants[0].price,
        "PERCENT",
        "0.0",
        "Size",
    ]
    yield [p.handle, "Product", "true", "", "InStock", sizes, "", *head]
    for v in p.variants:
        yield [p.handle, "Variant", "true", v.code, v.quantity, v.size, "0.0"]


def _wix_newer(p: Product) -> Rows:
    sizes = ";".join(v.size for v in p.variants)
    yield [p.handle, "PRODUCT", "", "TRUE", "Size", sizes, "", "", "", "", "", p.title, p.body, p.vendor]
    for v in p.variants:
        yield [p.handle, "VARIANT", "", "TRUE", "Size", v.size, v.code, v.price, v.compare_at, v.quantity, v.barcode]
    yield [p.handle, "MEDIA", p.image]


def _squarespace(p: Product) -> Rows:
    head = [p.id, "PHYSICAL", p.handle, p.title, p.body, f"/{p.type}", ", ".join(p.tags), "Yes", p.image]
    for v in p.variants:
        prices = [v.compare_at, v.price, "Yes"] if v.compare_at else [v.price, "0.00", "No"]
        yield [*head, v.id, v.code, v.barcode, "Size", v.size, *prices, v.quantity]
        head = [""] * len(head)


def _bigcommerce(p: Product) -> Rows:
    first = p.variants[0]
    prices = [first.compare_at, first.price] if first.compare_at else [first.price, "0.00"]
    head = [p.title, "physical", "variant", *prices, 35, 23, p.body, ", ".join(p.tags), "TRUE"]
    yield ["Product", p.id, "", "", "", "", 0, "", *head]
    for v in p.variants:
        yield ["Variant", v.id, "", "", v.code, f"Type=Rectangle|Name=Size|Value={v.size}", v.quantity, v.barcode]
    yield ["Image", p.id, p.image, "TRUE"]


def _magento(p: Product) -> Rows:
    shared = ["", "Default", f"Default Category/{p.type}", 1, p.image, p.image, p.image, 1]
    for v in p.variants:
        prices = [v.compare_at, v.price, "10/21/16, 2:10 AM"] if v.compare_at else [v.price, "", ""]
        more = f"ean={v.barcode},size={v.size}"
        yield [v.code, "simple", f"{p.title}-{v.size}", "Not Visible Individually", *shared, more, v.quantity, *prices]
    named = "|".join(f"sku={v.code},size={v.size}" for v in p.variants)
    own = [f"manufacturer={p.vendor}", 0, "", "", "", p.body, named]
    yield [p.handle, "configurable", p.title, "Catalog, Search", *shared, *own]


def _prestashop(p: Product) -> Rows:
    for v in p.variants:
        prices = [v.compare_at, "20"] if v.compare_at else [v.price, ""]
        described = [p.body, ",".join(p.tags), p.image, f"Size:{v.size}:1"]
        yield [v.id, 1, p.title, p.type, *prices, v.code, p.vendor, v.barcode, v.quantity, *described]


def _woocommerce(p: Product) -> Rows:
    yield [
        p.id,
        "variable",
        "",
        p.title,
        1,
        1,
        "",
        "",
        "",
        "",
        "Size",
        "S, M, L",
        p.body,
        p.type,
        ", ".join(p.tags),
        p.image,
    ]
    for v in p.variants:
        prices = [v.price, v.compare_at] if v.compare_at else ["", v.price]
        yield [
            v.id,
            "variation",
            v.code,
            p.title,
            1,
            int(v.quantity > 0),
            v.quantity,
            *prices,
            f"id:{p.id}",
            "Size",
            v.size,
        ]


def _woocommerce_dump(file: TextIO, products: Iterable[Product]) -> None:
    for number, p in enumerate(products):
        variations = [
            {
                "id": v.id,
                "sku": v.code,
                "global_unique_id": v.barcode,
                "price": v.price,
                "regular_price": v.compare_at or v.price,
                "stock_status": "instock" if v.quantity else "outofstock",
                "stock_quantity": v.quantity,
                "attributes": [{"name": "Size", "option": v.size}],
            }
            for v in p.variants
        ]
        record = {
            "id": p.id,
            "name": p.title,
            "type": "variable",
            "status": "publish",
            "regular_price": "",
            "description": p.body,
            "categories": [{"name": p.type}],
            "tags": [{"name": tag} for tag in p.tags],
            "images": [{"src": p.image}],
            "variations": variations,
        }
        file.write(("," if number else "[") + json.dumps(record, separators=(",", ":")) + "\n")
    file.write("]")


def _elements(**fields: object) -> str:
    return "".join(f"<{name}>{escape(str(text))}</{name}>\n" for name, text in fields.items() if text is not None)


def _yandex(file: TextIO, products: Iterable[Product]) -> None:
    file.write(
        '<?xml version="1.0" encoding="utf-8"?>\n<!DOCTYPE yml_catalog SYSTEM "shops.dtd">\n<yml_catalog><shop>\n'
    )
    file.write('<categories><category id="1">Home</category></categories>\n<offers>\n')
    for p in products:
        for v in p.variants:
            named = _elements(name=p.title, vendor=p.vendor, vendorCode=v.code, barcode=v.barcode, picture=p.image)
            priced = _elements(price=v.price, oldprice=v.compare_at, currencyId="RUR", categoryId=1, count=v.quantity)
            file.write(
                f'<offer id="{v.id}" group_id="{p.id}" available="true">\n{named}{priced}'
                f'<description><![CDATA[{p.body}]]></description>\n<param name="Size">{v.size}</param>\n</offer>\n'
            )
    file.write("</offers></shop></yml_catalog>\n")


def _heureka(file: TextIO, products: Iterable[Product]) -> None:
    file.write('<?xml version="1.0" encoding="utf-8"?>\n<SHOP>\n')
    for p in products:
        for v in p.variants:
            named = _elements(
                ITEM_ID=v.id, ITEMGROUP_ID=p.id, PRODUCTNAME=p.title, MANUFACTURER=p.vendor, EAN=v.barcode
            )
            more = _elements(IMGURL=p.image, PRICE_VAT=v.price, CATEGORYTEXT=p.type, DELIVERY_DATE=0, PRODUCTNO=v.code)
            file.write(
                f"<SHOPITEM>\n{named}{more}<DESCRIPTION><![CDATA[{p.body}]]></DESCRIPTION>\n"
                f"<PARAM>{_elements(PARAM_NAME='Size', VAL=v.size)}</PARAM>\n</SHOPITEM>\n"
            )
    file.write("</SHOP>\n")


FORMATS: dict[str, Writer] = {
    **FIRST_FORMATS,
    "woocommerce_csv": _table(
        "ID|Type|SKU|Name|Published|In stock?|Stock|Sale price|Regular price|Parent|Attribute 1 name"
        "|Attribute 1 value(s)|Description|Categories|Tags|Images",
        _woocommerce,
    ),
    "woocommerce_json": _woocommerce_dump,
    "wix_csv": _table(
        "handleId|fieldType|visible|sku|inventory|productOptionDescription1|surcharge|name|description|productImageUrl"
        "|collection|brand|price|discountMode|discountValue|productOptionName1",
        _wix,
    ),
    "wix_csv_newer": _table(
        "handle|fieldType|media|visible|productOptionName1|productOptionChoices1|sku|price|strikethroughPrice|inventory"
        "|barcode|name|plainDescription|brand",
        _wix_newer,
    ),
    "squarespace_csv": _table(
        "Product ID [Non Editable]|Product Type [Non Editable]|Product URL|Title|Description|Categories|Tags|Visible"
        "|Hosted Image URLs|Variant ID [Non Editable]|SKU|GTIN|Option Name 1|Option Value 1|Price|Sale Price|On Sale"
        "|Stock",
        _squarespace,
    ),
    "bigcommerce_csv": _table(
        "Item|ID|Internal Image URL (Export)|Image is Thumbnail|SKU|Options|Current Stock|UPC/EAN|Name|Type"
        "|Inventory Tracking|Price|Sale Price|Brand ID|Categories|Description|Search Keywords|Is Visible",
        _bigcommerce,
    ),
    "magento2_csv": _table(
        "sku|product_type|name|visibility|store_view_code|attribute_set_code|categories|product_online|base_image"
        "|small_image|thumbnail_image|is_in_stock|additional_attributes|qty|price|special_price|special_price_from_date"
        "|description|configurable_variations",
        _magento,
    ),
    "prestashop_csv": _table(
        "Product ID|Active (0/1)|Name *|Categories (x,y,z...)|Price tax included|Discount amount|Reference #"
        "|Manufacturer|EAN13|Quantity|Description|Tags (x,y,z...)|Image URLs (x,y,z...)|Feature(Name:Value:Position)",
        _prestashop,
        ";",
    ),
    "yandex_yml": _yandex,
    "heureka_xml": _heureka,
}
