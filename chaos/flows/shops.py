"""Generated shops, whose catalogues change from one edition to the next."""

import gzip
import json
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar

from columnar_ingest.testing import Origin, Received, Reply

# A product's title and, by each SKU's id, its price in whole euros and its size.
Product = tuple[str, dict[str, tuple[int, str]]]


@dataclass(frozen=True)
class Edition:
    since: float
    products: dict[str, Product]

    @property
    def rows(self) -> set[object]:
        return {
            (product, title, sku, price, size)
            for product, (title, skus) in self.products.items()
            for sku, (price, size) in skus.items()
        }

    def has(self, external_id: str) -> bool:
        return external_id in self.products or any(external_id in skus for _, skus in self.products.values())


class Shop(ABC):
    client: ClassVar[str] = "file"

    def __init__(self, name: str, origin: Origin, random: Random) -> None:
        self.name, self._random = name, random
        self.editions: list[Edition] = []
        self.publish()
        # The guards are opened wide, or they would hide a change that should never have been proposed.
        self.config = {
            "client": self.client,
            "url": origin.add(f"/{name}*", self._answer).rstrip("*"),
            "options": {"attempts": 3, "backoff": 0.002, "timeout": 2, **self._options()},
            "currency": "EUR",
            "max_archive_fraction": 1,
            "allow_empty": True,
            "max_price_fraction": 1,
            "max_reject_fraction": 1,
            "keep_snapshots": random.choice([None, 1, 2]),
        }

    def publish(self, *, changed: bool = True) -> None:
        """Products go, return, change, and gain and lose SKUs. The first four never go."""
        random, last = self._random, self.editions[-1].products if self.editions else {}
        products: dict[str, Product] = {}
        for number in range(1, 13):
            if str(number) in last and random.random() < 0.5:
                products[str(number)] = last[str(number)]
            elif number <= 4 or random.random() < 0.7:
                skus = {
                    str(number * 100 + place): (random.randint(1, 999), f"size {random.randint(1, 99)}")
                    for place in random.sample(range(4), random.randint(1, 3))
                }
                products[str(number)] = f"Product {number}, edition {len(self.editions)}", skus
        self.editions.append(Edition(time.time(), products if changed else last))

    def editions_between(self, start: float, end: float) -> list[Edition]:
        begun = [edition for edition in self.editions if edition.since <= end]
        return begun[max(sum(edition.since < start - 0.01 for edition in begun) - 1, 0) :]

    def _options(self) -> dict[str, Any]:
        return {}

    @abstractmethod
    def _answer(self, request: Received) -> Reply: ...


class _Feed(Shop):
    def _answer(self, request: Received) -> Reply:
        number = len(self.editions) - 1
        if request.headers.get("if-none-match") == f'"{number}"':
            return Reply(status=304)
        return Reply(self._file(sorted(self.editions[number].rows, key=str)), headers={"etag": f'"{number}"'})

    @abstractmethod
    def _file(self, rows: list[Any]) -> Any: ...


class XmlFeed(_Feed):
    def _file(self, rows: list[Any]) -> bytes:
        items = "".join(
            f"<item><g:item_group_id>{product}</g:item_group_id><g:title>{title}</g:title><g:id>{sku}</g:id>"
            f"<g:price>{price} EUR</g:price><g:size>{size}</g:size></item>\n"
            for product, title, sku, price, size in rows
        )
        return f'<rss xmlns:g="http://base.google.com/ns/1.0"><channel>\n{items}</channel></rss>'.encode()


class TableFeed(_Feed):
    """Gzipped, since plain text that is cut at the end of a row looks whole."""

    def _file(self, rows: list[Any]) -> bytes:
        lines = [("item_group_id", "title", "id", "price", "size"), *rows]
        return gzip.compress("".join("\t".join(map(str, line)) + "\n" for line in lines).encode(), mtime=0)


class PlainFeed(_Feed):
    def _file(self, rows: list[Any]) -> bytes:
        lines = [f'{product},"{title}",{sku},{price},{size}\n' for product, title, sku, price, size in rows]
        return "".join(["item_group_id,title,id,price,size\n", *lines]).encode()


class JsonFeed(_Feed):
    """Shopify's `products.json`."""

    def _file(self, rows: list[Any]) -> Any:
        products: dict[str, Any] = {}
        for id, title, sku, price, size in rows:
            new = {"id": id, "title": title, "handle": id, "options": [{"name": "size", "values": []}], "variants": []}
            products.setdefault(id, new)["variants"].append({"id": sku, "option1": size, "price": str(price)})
            products[id]["options"][0]["values"].append(size)
        return {"products": list(products.values())}


class BulkFeed(_Feed):
    """The JSON Lines of Shopify's bulk export."""

    def _file(self, rows: list[Any]) -> bytes:
        lines: dict[str, Any] = {}
        for product, title, sku, price, size in rows:
            parent, options = f"gid://shopify/Product/{product}", [{"name": "size", "value": size}]
            lines[parent] = {"title": title}
            variant = {"price": str(price), "selectedOptions": options, "__parentId": parent}
            lines[f"gid://shopify/ProductVariant/{sku}"] = variant
        return "".join(json.dumps({"id": id, **line}) + "\n" for id, line in lines.items()).encode()


class WooCommerce(Shop):
    """A cookie keeps each fetch in one edition, so that there is one truth to hold it to."""

    client = "woocommerce"

    def _options(self) -> dict[str, Any]:
        return {"page_size": 3}

    def _answer(self, request: Received) -> Reply:
        number = int(request.headers.get("cookie", "").removeprefix("edition=") or len(self.editions) - 1)
        products = self.editions[number].products
        records: list[dict[str, Any]]
        if request.path.endswith("/variations"):
            records = [
                {
                    "id": int(sku),
                    "type": "variation",
                    **dict.fromkeys(("price", "regular_price"), str(price)),
                    "attributes": [{"name": "size", "option": size}],
                }
                for sku, (price, size) in products[request.path.split("/")[-2]][1].items()
            ]
        else:
            records = [
                {"id": int(id), "type": "variable", "name": title, "regular_price": "", "variations": [*map(int, skus)]}
                for id, (title, skus) in products.items()
            ]
        size, page = int(request.params["per_page"]), int(request.params["page"])
        headers = {"x-wp-total": str(len(records)), "set-cookie": f"edition={number}; Path=/"}
        return Reply(records[(page - 1) * size :][:size], headers=headers)
