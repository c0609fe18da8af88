"""Shops as plain dictionaries, for the guard, the change feed and undo."""

from datetime import timedelta
from decimal import Decimal
from uuid import uuid4

from columnar_ingest.catalog.load.undo import Reverter
from columnar_ingest.catalog.timeline import NoTimeline
from tests.catalog.load.test_loader import Target, batch


def stock(numbers, price="10", **fields):
    """By number, the fields of a product's one SKU. `title` is the product's, and `size` an attribute."""
    return {n: {"price": price, "currency": "EUR", "availability": "in_stock", **fields} for n in numbers}


def rows(shop, rejected=()):
    skus = [
        {"external_id": f"s{n}", "product_external_id": f"p{n}", **own, "price": own["price"] and Decimal(own["price"])}
        for n, own in shop.items()
    ]
    sizes = [
        {"product_external_id": f"p{n}", "sku_external_id": f"s{n}", "name": "size", "value": own["size"]}
        for n, own in shop.items()
        if "size" in own
    ]
    products = [{"external_id": f"p{n}", "title": own.get("title"), "tags": own.get("tags")} for n, own in shop.items()]
    return batch(products, skus, sizes, [{"external_id": f"p{n}", "reason": "not a price"} for n in rejected])


class Store(Target):
    def __init__(self, database, first=None, **guard):
        super().__init__(database, **guard)
        if first:
            assert not self.sync(first).held

    def sync(self, shop, *arguments, rejected=(), **options):
        return self.load(rows(shop, rejected), *arguments, **options)

    def reverter(self):
        timeline = NoTimeline(self.database, self.flow.id, uuid4())
        return Reverter(self.database, self.flow.id, timeline, timedelta(minutes=1))

    def undo(self, to=None):
        return self.reverter().undo(to)[0]

    def prices(self):
        return {row["price"] for row in self.rows("sku") if not row["archived_at"]}

    def versions(self):
        return self.rows("product", "ctid, xmin"), self.rows("sku", "ctid, xmin")

    def changes(self, after=0):
        sql = "SELECT * FROM catalog.change WHERE data_flow_id = %s AND seq > %s ORDER BY seq"
        return self.database.query(sql, [self.flow.id, after])

    def cursor(self):
        return max((change["seq"] for change in self.changes()), default=0)
