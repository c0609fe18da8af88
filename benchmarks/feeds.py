"""Generated product feeds, the same for the same seed, of about 1 KB a product as CSV.

python -m benchmarks.feeds feed.csv --products 100000 --changed 0.01
"""

import argparse
import csv
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO
from xml.sax.saxutils import escape

import orjson

_PROSE = (
    "soft light warm classic slim relaxed woven washed organic recycled cotton linen wool leather canvas brass oak "
    "shirt jacket scarf boot lamp mug bag blanket with for and the made everyday travel winter garden kitchen café "
    "finish pocket collar handle lining stitch durable gentle natural hand-finished 100% crème größe"
)
_WORDS = _PROSE.split()
_SIZES = ("S", "M", "L")


@dataclass(frozen=True)
class Variant:
    id: int
    size: str
    code: str
    price: str
    compare_at: str | None
    barcode: str
    quantity: int


@dataclass(frozen=True)
class Product:
    id: int
    handle: str
    title: str
    body: str
    vendor: str
    type: str
    tags: list[str]
    image: str
    variants: list[Variant]


def write_feed(path: Path, *, products: int, format: str = "shopify_csv", changed: float = 0.0, seed: int = 0) -> Path:
    """Write a feed. Exactly the share `changed` of its products cost more than with `changed=0`."""
    with path.open("w", encoding="utf-8", newline="") as file:
        FORMATS[format](file, catalogue(products, changed, seed))
    return path


def catalogue(count: int, changed: float, seed: int) -> Iterator[Product]:
    dearer = set(random.Random(f"changed {seed}").sample(range(count), round(count * changed)))
    rng = random.Random(seed)
    for number in range(count):
        title = " ".join(rng.choices(_WORDS, k=4)).title()
        handle = f"{rng.choice(_WORDS[:20])}-item-{number}"
        cents = rng.randrange(500, 30000) + (100 if number in dearer else 0)
        variants = [
            Variant(
                id=41_000_000_000_000 + number * 10 + position,
                size=size,
                code=f"SKU-{number}-{size}",
                price=f"{cents / 100:.2f}",
                compare_at=f"{cents / 100 + 20:.2f}" if number % 5 == 0 else None,
                barcode=f"{rng.randrange(10**12):013d}",
                quantity=rng.randrange(50),
            )
            for position, size in enumerate(_SIZES[: rng.choice((1, 1, 2, 3))])
        ]
        lead, rest = (" ".join(rng.choices(_WORDS, k=words)) for words in (30, 55))
        yield Product(
            id=7_000_000_000_000 + number,
            handle=handle,
            title=title,
            body=f'<p class="lead">{lead}.</p>\n<p>{rest}.</p>',
            vendor=f"Maker {rng.randrange(200)}",
            type=rng.choice(_WORDS[17:25]).title(),
            tags=rng.sample(_WORDS[:17], 3),
            image=f"https://cdn.shop.example/files/{handle}.jpg",
            variants=variants,
        )


def _shopify_csv(file: TextIO, products: Iterable[Product]) -> None:
    file.write(
        "Handle,Title,Body (HTML),Vendor,Type,Tags,Published,Status,Image Src,Option1 Name,Option1 Value,Variant SKU,"
        "Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy,Variant Price,"
        "Variant Compare At Price,Variant Barcode\n"
    )
    writer = csv.writer(file, lineterminator="\n")
    for p in products:
        head = [p.title, p.body, p.vendor, p.type, ", ".join(p.tags), "true", "active", p.image, "Size"]
        for v in p.variants:
            writer.writerow(
                [p.handle, *head, v.size, v.code, "shopify", v.quantity, "deny", v.price, v.compare_at, v.barcode]
            )
            head = [""] * len(head)


def _shopify_json(file: TextIO, products: Iterable[Product]) -> None:
    file.write('{"products":[')
    for number, p in enumerate(products):
        variants = [
            {
                "id": v.id,
                "title": v.size,
                "option1": v.size,
                "sku": v.code,
                "available": v.quantity > 0,
                "price": v.price,
                "compare_at_price": v.compare_at,
            }
            for v in p.variants
        ]
        record = {
            "id": p.id,
            "title": p.title,
            "handle": p.handle,
            "body_html": p.body,
            "vendor": p.vendor,
            "product_type": p.type,
            "tags": p.tags,
            "variants": variants,
            "images": [{"src": p.image}],
            "options": [{"name": "Size", "position": 1}],
        }
        file.write(("," if number else "") + orjson.dumps(record).decode())
    file.write("]}")


def _google_xml(file: TextIO, products: Iterable[Product]) -> None:
    file.write('<?xml version="1.0"?>\n<rss xmlns:g="http://base.google.com/ns/1.0" version="2.0"><channel>\n')
    for p in products:
        for v in p.variants:
            fields = {
                "id": v.id,
                "item_group_id": p.id,
                "title": p.title,
                "description": p.body,
                "image_link": p.image,
                "brand": p.vendor,
                "price": f"{v.price} EUR",
                "availability": "in_stock" if v.quantity else "out_of_stock",
                "gtin": v.barcode,
                "size": v.size,
            }
            file.write(f"<item>{''.join(f'<g:{k}>{escape(str(x))}</g:{k}>' for k, x in fields.items())}</item>\n")
    file.write("</channel></rss>\n")


FORMATS: dict[str, Callable[[TextIO, Iterable[Product]], None]] = {
    "shopify_csv": _shopify_csv,
    "shopify_json": _shopify_json,
    "google_xml": _google_xml,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a generated product feed.")
    parser.add_argument("path", type=Path)
    parser.add_argument("--products", type=int, default=1000)
    parser.add_argument("--format", choices=FORMATS, default="shopify_csv")
    parser.add_argument("--changed", type=float, default=0.0)
    parser.add_argument("--seed", type=int, default=0)
    write_feed(**vars(parser.parse_args()))
