"""A resync of the same frames by our loader, by dlt and by batched SQLAlchemy upserts."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from uuid import uuid4

import polars as pl
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from benchmarks.load.bench import CHANGED, Bench, fresh_bench, require
from columnar_ingest.catalog import DataFlow
from columnar_ingest.catalog.load.incoming import hashed
from columnar_ingest.catalog.load.loader import Loader
from columnar_ingest.catalog.model import ATTRIBUTES, PRODUCTS, SKUS, Mapped
from columnar_ingest.catalog.timeline import Timeline
from columnar_ingest.testing.servers import Servers

_KEYS = {
    "product": ["data_flow_id", "external_id"],
    "sku": ["data_flow_id", "external_id"],
    "attribute": ["data_flow_id", "product_external_id", "sku_external_id", "name"],
}
_SCHEMAS = {"product": PRODUCTS, "sku": SKUS, "attribute": ATTRIBUTES}
_BATCH = 1000

Load = Callable[[DataFlow, Mapped], None]


@dataclass(frozen=True)
class AgainstPeers:
    """Seconds."""

    ours: float
    dlt: float
    sqlalchemy: float


def against_peers(servers: Servers, products: int = 100_000, format: str = "shopify_csv") -> AgainstPeers:
    with fresh_bench(servers, format) as bench:
        flow = bench.add_flow("feed", products)
        before = bench.mapped(flow)
        bench.offer("feed", products, changed=CHANGED)
        after = bench.mapped(flow)
        seconds = {}
        for name, make in (("ours", _ours), ("dlt", _dlt), ("sqlalchemy", sqlalchemy_upserts)):
            load = make(bench)
            load(flow, before)
            seconds[name] = bench.cost(lambda load=load: load(flow, after)).seconds
        for schema in ("dlt", "sqlalchemy"):
            require_agreement(bench, schema)
    return AgainstPeers(**seconds)


def require_agreement(bench: Bench, schema: str) -> None:
    """For the flows that `schema` has, its rows are ours."""
    flows = f"data_flow_id IN (SELECT data_flow_id FROM {schema}.product)"
    owners = "catalog.attribute a JOIN catalog.product p ON p.id = a.product_id"
    for ours, theirs, columns in (
        ("catalog.product", "product", "data_flow_id, external_id, title, description, brand"),
        ("catalog.sku", "sku", "data_flow_id, external_id, trim_scale(price), gtin, quantity"),
        (owners, "attribute", "data_flow_id, name, value"),
    ):
        digest = f"SELECT count(*), sum(hashtextextended(ROW({columns})::text, 0)) FROM {{}} WHERE {flows}"
        mine, other = bench.sql(digest.format(ours)), bench.sql(digest.format(f"{schema}.{theirs}"))
        require(mine == other and mine[0][0], f"{schema}.{theirs} differs from ours")


def _frames(flow: DataFlow, mapped: Mapped) -> Mapping[str, pl.DataFrame]:
    """The peers keep natural keys, and neither look up ids nor archive: less work than ours."""
    frames = {
        "product": pl.concat(batch.products for batch in mapped.batches).with_columns(
            pl.col("tags", "images").list.join(",")
        ),
        "sku": pl.concat(batch.skus for batch in mapped.batches),
        "attribute": pl.concat(b.attributes for b in mapped.batches).with_columns(
            pl.col("sku_external_id").fill_null("")
        ),
    }
    return {name: frame.with_columns(data_flow_id=pl.lit(flow.id, pl.Int64)) for name, frame in frames.items()}


def _ours(bench: Bench) -> Load:
    def load(flow: DataFlow, mapped: Mapped) -> None:
        loader = Loader(bench.database, flow.id, flow.parsed_config(), "", datetime.now(UTC), mapped.verdict)
        timeline = Timeline(bench.database, flow.id, uuid4())
        loader.load(hashed(mapped.batches), timeline, bench.settings.load_idle_timeout)

    return load


def _dlt(bench: Bench) -> Load:
    """Its fastest resync: Arrow in, Parquet through ADBC, and an upsert that skips unchanged rows."""
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    os.environ["RUNTIME__LOG_LEVEL"] = "ERROR"
    import dlt

    destination = dlt.destinations.postgres(bench.url)
    pipeline = dlt.pipeline("bench", str(bench.folder / "dlt"), destination=destination, dataset_name="dlt")
    merge = {"disposition": "merge", "strategy": "upsert", "skip_unchanged_rows": True}

    def load(flow: DataFlow, mapped: Mapped) -> None:
        resources = [
            dlt.resource([frame.to_arrow()], name=name, primary_key=_KEYS[name], write_disposition=merge)
            for name, frame in _frames(flow, mapped).items()
        ]
        pipeline.run(resources, loader_file_format="parquet")

    return load


def sqlalchemy_upserts(bench: Bench) -> Load:
    """One compiled statement a table, executed for a thousand rows at a time, in one transaction."""
    engine = sa.create_engine("postgresql+psycopg://", creator=bench.database.connect, poolclass=sa.StaticPool)
    metadata = sa.MetaData(schema="sqlalchemy")
    types = {"price": sa.Numeric, "regular_price": sa.Numeric, "quantity": sa.BigInteger, "data_flow_id": sa.BigInteger}
    statements = {}
    for name, keys in _KEYS.items():
        columns = [
            sa.Column(c, types.get(c, sa.Text), primary_key=c in keys) for c in ["data_flow_id", *_SCHEMAS[name]]
        ]
        insert = postgresql.insert(sa.Table(name, metadata, *columns))
        others = {column.name: insert.excluded[column.name] for column in columns if column.name not in keys}
        statements[name] = insert.on_conflict_do_update(index_elements=keys, set_=others)
    bench.sql("CREATE SCHEMA sqlalchemy")
    metadata.create_all(engine)

    def load(flow: DataFlow, mapped: Mapped) -> None:
        with engine.begin() as connection:
            for name, frame in _frames(flow, mapped).items():
                for rows in frame.iter_slices(_BATCH):
                    connection.execute(statements[name], rows.to_dicts())

    return load
