"""The `inventory` client: the newest consolidated partition of a daily pipeline that is not marked bad."""

from urllib.parse import parse_qsl

import polars as pl

from columnar_ingest.catalog.clients.base import Client, Context
from columnar_ingest.catalog.formats.vehicles import COLUMNS
from columnar_ingest.errors import ConfigurationError, InputError, nearest
from columnar_ingest.http.judge import Evidence, Judgement
from columnar_ingest.http.models import Response
from columnar_ingest.raw.snapshots import Fetched
from columnar_ingest.store import layout
from columnar_ingest.store.absence import Absence
from columnar_ingest.verdict import Verdict


class InventoryClient(Client):
    """The URL is an asset key, and its query picks rows: `audi/us/consolidated/inventory?dealer_id=07A11`."""

    @classmethod
    def checked_url(cls, url: str) -> str:
        key, _, query = url.partition("?")
        layout.asset_folder(key)
        if query and len(parse_qsl(query)) != len(query.split("&")):
            raise ConfigurationError(f"{query!r} picks no rows. Write it as dealer_id=07A11.")
        return url

    def fetch(self, context: Context) -> Fetched:
        key, _, query = self.config.url.partition("?")
        days = context.partitions.days(key)
        if not days:
            raise context.partitions.missing(key)
        absence = Absence(context.partitions)
        struck = absence.struck(key)
        if not (days := [day for day in days if day not in struck]):
            raise InputError(f"Every stored day of {key} is marked bad.")
        with context.partitions.open(key, days[-1]) as partition:
            footer, cars = partition.footer, partition.read()
        if "entity_id" not in cars:
            raise InputError(
                f"{key} has no entity_id. Name a consolidated asset, such as audi/us/consolidated/inventory."
            )
        cars = _picked(cars, query, key)
        if not (self.config.columns or self.config.attributes):
            cars = cars.select(name for name in COLUMNS if name in cars)
        told = f"{key} is {footer.verdict} for {days[-1]}."
        reasons = () if footer.verdict is Verdict.COMPLETE else (told, *footer.details.reasons)
        found = [] if reasons else absence.doubts(key, {days[-1]: footer})[days[-1]]
        doubts = [f"{days[-1]} of {key} proves nothing gone: {doubt}." for doubt in found]
        return Fetched.judged(
            Evidence(parts=[Judgement(footer.verdict, reasons)], doubts=doubts),
            feeds=[Response(url=f"{self.config.url}#day={days[-1]}", body=cars.write_json().encode())],
            notes=[f"Read {cars.height:,} rows of {key} for {days[-1]}."],
        )


def _picked(cars: pl.DataFrame, query: str, key: str) -> pl.DataFrame:
    """Rows with any of the values given for each column."""
    wanted: dict[str, list[str]] = {}
    for column, value in parse_qsl(query):
        if column not in cars or cars.schema[column].is_nested():
            plain = [name for name, dtype in cars.schema.items() if not dtype.is_nested()]
            raise ConfigurationError(f"{key} has no column {column!r} to pick rows by. {nearest(column, plain)}")
        wanted.setdefault(column, []).append(value)
    return cars.filter(True, *(pl.col(column).cast(pl.String).is_in(values) for column, values in wanted.items()))
