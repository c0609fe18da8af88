"""Adding, changing and finding merchants and flows."""

from collections.abc import Mapping, Sequence
from typing import Any, LiteralString

from psycopg.types.json import Jsonb

from columnar_ingest.catalog.config import parse_config
from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.records import PLANS, STATUSES, DataFlow, Merchant
from columnar_ingest.errors import ConfigurationError, nearest

_MAX_NAME = 200
_MERCHANT: LiteralString = "id, name, status, plan"


class Registry:
    """The merchants and flows of one database, by name."""

    def __init__(self, database: Database) -> None:
        self._query = database.query

    def add_merchant(self, name: str, *, status: str = "online", plan: str = "billable") -> Merchant:
        rows = self._query(
            "INSERT INTO catalog.merchant (name, status, plan) VALUES (%s, %s, %s) "
            f"ON CONFLICT (name) DO NOTHING RETURNING {_MERCHANT}",
            [_name(name), _choice("status", status, STATUSES), _choice("plan", plan, PLANS)],
        )
        if not rows:
            raise ConfigurationError(f"There is already a merchant {name!r}. Change it with `merchant set`.")
        return Merchant(**rows[0])

    def update_merchant(self, name: str, *, status: str | None = None, plan: str | None = None) -> Merchant:
        [row] = self._query(
            "UPDATE catalog.merchant SET status = coalesce(%s, status), plan = coalesce(%s, plan) "
            f"WHERE id = %s RETURNING {_MERCHANT}",
            [_choice("status", status, STATUSES), _choice("plan", plan, PLANS), self.merchant(name).id],
        )
        return Merchant(**row)

    def merchant(self, name: str) -> Merchant:
        if rows := self._query(f"SELECT {_MERCHANT} FROM catalog.merchant WHERE name = %s", [_name(name)]):
            return Merchant(**rows[0])
        hint = nearest(name, [merchant.name for merchant in self.merchants()])
        raise ConfigurationError(f"There is no merchant {name!r}. {hint} Add one with `merchant add`.")

    def merchants(self) -> list[Merchant]:
        return [Merchant(**row) for row in self._query(f"SELECT {_MERCHANT} FROM catalog.merchant ORDER BY name")]

    def add_flow(self, name: str, *, merchant: str, config: Mapping[str, Any]) -> DataFlow:
        rows = self._query(
            "INSERT INTO catalog.data_flow (name, merchant_id, config) VALUES (%s, %s, %s) "
            "ON CONFLICT (name) DO NOTHING RETURNING id",
            [_name(name), self.merchant(merchant).id, _validated(config)],
        )
        if not rows:
            raise ConfigurationError(f"There is already a flow {name!r}. Change it with `flow set`.")
        return self.flow(name)

    def update_flow(
        self, name: str, *, config: Mapping[str, Any] | None = None, paused: bool | None = None
    ) -> DataFlow:
        """`config` replaces the whole configuration."""
        self._query(
            "UPDATE catalog.data_flow SET config = coalesce(%s, config), paused = coalesce(%s, paused) WHERE name = %s",
            [None if config is None else _validated(config), paused, _name(name)],
        )
        return self.flow(name)

    def flow(self, name: str) -> DataFlow:
        if flows := self._flows("WHERE f.name = %s", [_name(name)]):
            return flows[0]
        raise ConfigurationError(f"There is no flow {name!r}. {nearest(name, [flow.name for flow in self.flows()])}")

    def flows(self) -> list[DataFlow]:
        """Every flow, stalest first."""
        return self._flows("ORDER BY f.synced_at NULLS FIRST, f.id")

    def _flows(self, clause: LiteralString, values: Sequence[Any] = ()) -> list[DataFlow]:
        rows = self._query(
            "SELECT f.id, f.name, json_build_array(m.id, m.name, m.status, m.plan) AS merchant, f.config, f.paused, "
            f"f.synced_at FROM catalog.data_flow f JOIN catalog.merchant m ON m.id = f.merchant_id {clause}",
            values,
        )
        return [DataFlow(merchant=Merchant(*row.pop("merchant")), **row) for row in rows]


def _name(name: str) -> str:
    if not name.strip() or len(name) > _MAX_NAME or not name.isprintable():
        raise ConfigurationError(f"{name[:_MAX_NAME]!r} is not a name: use 1 to {_MAX_NAME} printable characters.")
    return name


def _choice(kind: str, value: str | None, valid: Sequence[str]) -> str | None:
    if value is not None and value.lower() not in valid:
        raise ConfigurationError(f"{value!r} is not a merchant's {kind}. {nearest(value.lower(), valid)}")
    return value and value.lower()


def _validated(config: Mapping[str, Any]) -> Jsonb:
    return Jsonb(parse_config(config).model_dump(mode="json", exclude_defaults=True))
