"""The merchants and flows that operators manage, and checking a configuration before it is stored."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, LiteralString, TypeVar
from uuid import UUID

from psycopg.types.json import Jsonb
from pydantic import BaseModel, ValidationError

from columnar_ingest.catalog.clients.base import client_class, option_names
from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.formats.extras import ALL
from columnar_ingest.errors import ConfigurationError, nearest

Model = TypeVar("Model", bound=BaseModel)

STATUSES = ("online", "offline", "onboarding", "suspended")
PLANS = ("billable", "free", "trial")

_MAX_NAME = 200
_MERCHANT: LiteralString = "id, name, status, plan"


@dataclass(frozen=True)
class Merchant:
    """The owner of flows. Workers sync those that are online and billable.

    Attributes:
        id: Its row in `catalog.merchant`.
        name: Unique among merchants.
        status: `online`, `offline`, `onboarding` or `suspended`.
        plan: `billable`, `free` or `trial`.
    """

    id: int
    name: str
    status: str
    plan: str


@dataclass(frozen=True)
class DataFlow:
    """One source of one merchant's products.

    Attributes:
        id: Its row in `catalog.data_flow`.
        name: Unique among flows.
        merchant: Whose products these are.
        config: The configuration as it is stored: `client`, `url` and whatever differs from the defaults.
        paused: Whether workers leave it alone.
        synced_at: When the newest fetch that has been loaded began.
        retired_at: When its products were archived and it was stopped, unless it has been resumed since.
    """

    id: int
    name: str
    merchant: Merchant
    config: Mapping[str, Any] = field(repr=False)
    paused: bool = False
    synced_at: datetime | None = None
    retired_at: datetime | None = None

    def parsed_config(self) -> FlowConfig:
        """`config`, validated. Raises `ConfigurationError`: a row can be edited, and a client uninstalled."""
        return parse_config(self.config)

    @property
    def invalid_because(self) -> str | None:
        """What is wrong with `config`, if anything is."""
        try:
            self.parsed_config()
        except ConfigurationError as error:
            return str(error)
        return None

    @property
    def unscheduled_because(self) -> str | None:
        """Why the worker leaves this flow alone, if it does."""
        if self.retired_at:
            return "it is retired"
        if self.paused:
            return "it is paused"
        if self.merchant.status.lower() != "online":
            return f"its merchant is {self.merchant.status}"
        if self.merchant.plan.lower() != "billable":
            return f"its merchant's plan is {self.merchant.plan}"
        return None

    @property
    def raw_key(self) -> str:
        """Where its snapshots are in the store. It follows from the name alone, so that it outlives the database."""
        folder = "-".join(re.findall("[a-z0-9]+", self.name.lower()))[:80]
        if folder != self.name:
            folder = f"{folder or 'flow'}_{hashlib.sha256(self.name.encode()).hexdigest()[:12]}"
        return f"catalog/{folder}/raw"


@dataclass(frozen=True)
class DataFlowTimeline:
    """One event of one run.

    Attributes:
        data_flow_id: The flow's `id`.
        flow_execution_id: The run's id.
        step: `flow`, `extract`, `transform`, `lock`, `load` or `archive`; `undo` or `retire` in place of `flow`.
        status: `started`, `completed`, `held`, `skipped`, `failed` or `note`.
        message: What happened, in words.
        details: The step's counts.
        seconds: How long the step took, on the event that ends it.
        created_at: When the event was written.
    """

    data_flow_id: int
    flow_execution_id: UUID
    step: str
    status: str
    message: str
    details: Mapping[str, Any]
    seconds: float | None
    created_at: datetime


class Registry:
    """The merchants and flows of one database. An unknown name or a wrong value raises `ConfigurationError`.

    Args:
        database: One that has been migrated.
    """

    def __init__(self, database: Database) -> None:
        self._query = database.query

    def add_merchant(self, name: str, *, status: str = "online", plan: str = "billable") -> Merchant:
        """Add a merchant.

        Args:
            name: 1 to 200 printable characters that no other merchant has.
            status: `online`, `offline`, `onboarding` or `suspended`.
            plan: `billable`, `free` or `trial`.
        """
        rows = self._query(
            "INSERT INTO catalog.merchant (name, status, plan) VALUES (%s, %s, %s) "
            f"ON CONFLICT (name) DO NOTHING RETURNING {_MERCHANT}",
            [_name(name), _choice("status", status, STATUSES), _choice("plan", plan, PLANS)],
        )
        if not rows:
            raise ConfigurationError(f"There is already a merchant {name!r}. Change it with `merchant set`.")
        return Merchant(**rows[0])

    def update_merchant(self, name: str, *, status: str | None = None, plan: str | None = None) -> Merchant:
        """Change a merchant, and return it as it is now.

        Args:
            name: The merchant's name.
            status: Its new status, or None to keep it.
            plan: Its new plan, or None to keep it.
        """
        [row] = self._query(
            "UPDATE catalog.merchant SET status = coalesce(%s, status), plan = coalesce(%s, plan) "
            f"WHERE id = %s RETURNING {_MERCHANT}",
            [_choice("status", status, STATUSES), _choice("plan", plan, PLANS), self.merchant(name).id],
        )
        return Merchant(**row)

    def merchant(self, name: str) -> Merchant:
        """The merchant called `name`."""
        if rows := self._query(f"SELECT {_MERCHANT} FROM catalog.merchant WHERE name = %s", [_name(name)]):
            return Merchant(**rows[0])
        hint = nearest(name, [merchant.name for merchant in self.merchants()])
        raise ConfigurationError(f"There is no merchant {name!r}. {hint} Add one with `merchant add`.")

    def merchants(self) -> list[Merchant]:
        """Every merchant, by name."""
        return [Merchant(**row) for row in self._query(f"SELECT {_MERCHANT} FROM catalog.merchant ORDER BY name")]

    def add_flow(self, name: str, *, merchant: str, config: Mapping[str, Any]) -> DataFlow:
        """Add a flow. Its configuration is validated, but its source is not contacted.

        Args:
            name: 1 to 200 printable characters that no other flow has.
            merchant: The name of its merchant.
            config: `client`, `url` and any other keys of a flow's configuration.
        """
        rows = self._query(
            "INSERT INTO catalog.data_flow (name, merchant_id, config) VALUES (%s, %s, %s) "
            "ON CONFLICT (name) DO NOTHING RETURNING id",
            [_name(name), self.merchant(merchant).id, _stored(config)],
        )
        if not rows:
            raise ConfigurationError(f"There is already a flow {name!r}. Change it with `flow set`.")
        return self.flow(name)

    def update_flow(
        self, name: str, *, config: Mapping[str, Any] | None = None, paused: bool | None = None
    ) -> DataFlow:
        """Change a flow, and return it as it is now.

        Args:
            name: The flow's name.
            config: Replaces the whole configuration. None keeps it.
            paused: Whether workers leave the flow alone. None keeps that as it is, and False ends a retirement too.
        """
        self._query(
            "UPDATE catalog.data_flow SET config = coalesce(%s, config), paused = coalesce(%s, paused), "
            "retired_at = CASE WHEN NOT %s THEN retired_at END WHERE name = %s",
            [None if config is None else _stored(config), paused, paused is False, _name(name)],
        )
        return self.flow(name)

    def flow(self, name: str) -> DataFlow:
        """The flow called `name`."""
        if flows := self._flows("WHERE f.name = %s", [_name(name)]):
            return flows[0]
        raise ConfigurationError(f"There is no flow {name!r}. {nearest(name, [flow.name for flow in self.flows()])}")

    def flows(self) -> list[DataFlow]:
        """Every flow, stalest first."""
        return self._flows("ORDER BY f.synced_at NULLS FIRST, f.id")

    def _flows(self, clause: LiteralString, values: Sequence[Any] = ()) -> list[DataFlow]:
        rows = self._query(
            "SELECT f.id, f.name, json_build_array(m.id, m.name, m.status, m.plan) AS merchant, f.config, f.paused, "
            "f.synced_at, f.retired_at "
            f"FROM catalog.data_flow f JOIN catalog.merchant m ON m.id = f.merchant_id {clause}",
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


def _stored(config: Mapping[str, Any]) -> Jsonb:
    return Jsonb(parse_config(config).model_dump(mode="json", exclude_defaults=True))


def parse_config(mapping: Mapping[str, Any]) -> FlowConfig:
    """Validate `mapping`, or raise `ConfigurationError`. Reads no secret and contacts nobody."""
    if not isinstance(mapping, Mapping):
        raise ConfigurationError("A flow's configuration is an object with at least `client` and `url`.")
    name = mapping.get("client")
    options = option_names(client_class(name).Options) if isinstance(name, str) else []
    config = _validated(FlowConfig, mapping, "", [f"options.{option}" for option in options])
    if config.columns and config.mapper:
        raise ConfigurationError("Give a flow `mapper` or `columns`, not both.")
    worked_out = [name for name, source in config.attributes.items() if name != ALL and not isinstance(source, str)]
    if worked_out and not config.columns:
        raise ConfigurationError(
            f"In a known format an attribute is a header or a path, but {worked_out[0]!r} is worked out. "
            "That is part of a column mapping: give the flow `columns` too."
        )
    if config.where and not config.columns:
        raise ConfigurationError("A flow's `where` is part of a column mapping: give it `columns` too.")
    client = client_class(config.client)
    _validated(client.Options, config.options, "options.", [])
    return client.checked_config(config)


def _validated(model: type[Model], mapping: Mapping[str, Any], prefix: str, elsewhere: list[str]) -> Model:
    try:
        return model.model_validate(mapping)
    except ValidationError as error:
        problems = []
        for problem in error.errors(include_input=False):
            place = ".".join(map(str, problem["loc"]))
            cause = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden":
                moved = f"options.{place}"
                hint = nearest(moved if moved in elsewhere else place, [*option_names(model), *elsewhere])
                cause = f"no such setting. {hint}"
            problems.append(f"{(prefix + place).rstrip('.')}: {cause}{'' if cause.endswith(('.', '?')) else '.'}")
        raise ConfigurationError(f"The flow's configuration is wrong. {' '.join(problems)}") from None
