"""dagster-polars' Parquet IO manager, made to read and write the store's layout, atomically, on disk or S3."""

from datetime import date
from functools import cached_property
from typing import Any

import dagster as dg
import polars as pl
from dagster_polars import PolarsParquetIOManager
from upath import UPath

from columnar_ingest.analysis.store import Store
from columnar_ingest.frames.history import DAY
from columnar_ingest.pipeline.tiers import Tier
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

# dagster-polars wants paths, and for S3 it would need s3fs. The store does all I/O, so these are only names.
_NOWHERE = UPath("memory://columnar-ingest")


class StoreIOManager(PolarsParquetIOManager):
    """`base_dir` is the store. The pipeline's own assets read and write its `partitions` themselves.

    Other assets may take any days of an asset as one `pl.LazyFrame` or `pl.DataFrame` with a `day` column, and
    may return a frame, which is stored with the verdict `unknown`.
    """

    @cached_property
    def partitions(self) -> Partitions:
        return Partitions(self.base_dir)

    def setup_for_execution(self, context: dg.InitResourceContext) -> None:
        self._base_path = _NOWHERE

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        self.dump_to_path(context, obj, _NOWHERE)
        context.add_output_metadata(describe(self.partitions, *_place(context)))

    def sink_df_to_path(self, context: dg.OutputContext, df: pl.LazyFrame, path: UPath) -> None:
        Tier(df, Footer(Verdict.UNKNOWN)).write(self.partitions, *_place(context))

    def write_df_to_path(self, context: dg.OutputContext, df: pl.DataFrame, path: UPath) -> None:
        self.sink_df_to_path(context, df.lazy(), path)

    def load_input(self, context: dg.InputContext) -> Any:
        _NOWHERE.mkdir(exist_ok=True)
        return self.load_from_path(context, _NOWHERE)

    def scan_df_from_path(
        self, path: UPath, context: dg.InputContext, partition_key: str | None = None
    ) -> pl.LazyFrame:
        days = list(map(layout.as_day, context.asset_partition_keys))
        between = Store(self.base_dir).scan(context.asset_key.to_user_string(), day=(min(days), max(days)))
        return between.filter(pl.col(DAY).is_in(days))


def describe(partitions: Partitions, key: str, day: date) -> dict[str, Any]:
    """What a materialization shows: rows, schema, verdict and a preview."""
    with partitions.open(key, day) as stored:
        footer, schema, shown = stored.footer, stored.schema, stored.head().drop(pl.selectors.binary())
    columns = [dg.TableColumn(name, str(dtype)) for name, dtype in schema.items()]
    preview = [dg.TableRecord({name: _cell(value) for name, value in row.items()}) for row in shown.to_dicts()]
    return {
        "dagster/row_count": footer.rows,
        "dagster/column_schema": dg.TableSchema(columns),
        "completeness": str(footer.verdict),
        "preview": dg.MetadataValue.table(preview, dg.TableSchema([dg.TableColumn(name) for name in shown.columns])),
        "path": dg.MetadataValue.path(partitions.uri(layout.data_path(key, day))),
    }


def _cell(value: object) -> str:
    return "" if value is None else str(value)[:200]


def _place(context: dg.OutputContext) -> tuple[str, date]:
    return context.asset_key.to_user_string(), layout.as_day(context.asset_partition_key)
