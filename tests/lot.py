"""A maker with one list of generated cars for each of its feeds, run day after day."""

from datetime import date, timedelta

import polars as pl

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.testing import Origin, Reply

API = "https://cars.example"
STOCK, SITE = "acme/us/consolidated/stock", "acme/us/transformed/site_stock"


def day(number):
    return date(2026, 3, 1) + timedelta(number - 1)


def cars(count, first=0, **more):
    return [{"vin": f"V{number:03}", **more} for number in range(first, first + count)]


def source(name="site", *feeds, **options):
    requests = [ci.Request(f"{API}/cars", params={"feed": feed}) for feed in feeds or [name]]
    return ci.Source(name, requests, **{"records": "cars", "retry": ci.Retry(attempts=1), **options})


def declared(fields=(), types=(), *, sources=(), transform=(), **entity):
    fields = {"vin": "vin", **dict(fields)}
    transforms = [ci.Transform(one.name, one, fields, **dict(transform)) for one in sources or [source()]]
    schema = dict.fromkeys(fields, pl.String) | dict(types)
    return ci.Pipeline("acme", "us", [ci.Entity("stock", schema, **{"key": "vin", **entity}, transforms=transforms)])


class Lot(Origin):
    """A feed that is None fails."""

    def __init__(self, folder):
        super().__init__({"/cars": self._answer})
        self.folder, self.store, self.feeds = folder, ci.Store(folder), {}

    def _answer(self, request):
        found = self.feeds[request.params["feed"]]
        return Reply(status=500) if found is None else {"cars": found, "total": len(found)}

    def run(self, number, pipeline=None, **feeds):
        """The summaries of the checks that failed, by name."""
        self.feeds |= feeds
        checks = run_day(pipeline or declared(), self.folder, day(number), origin=self.url)
        return {name: check.summary for (_, name), check in checks.items() if not check.passed}

    def rows(self, *columns):
        return self.store.scan(STOCK, "latest").select(columns).collect().rows()

    def gone(self):
        """How many are gone by `history`, and by the `diff` of the first day and the last."""
        found = self.store.history(STOCK), self.store.diff(STOCK, day(1)).removed
        return tuple(one.collect()["gone"].sum() for one in found)
