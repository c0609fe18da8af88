"""The rows that operators manage."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from uuid import UUID

from columnar_ingest.catalog.config import FlowConfig, parse_config
from columnar_ingest.errors import ConfigurationError

STATUSES = ("online", "offline", "onboarding", "suspended")
PLANS = ("billable", "free", "trial")


@dataclass(frozen=True)
class Merchant:
    id: int
    name: str
    status: str
    plan: str


@dataclass(frozen=True)
class DataFlow:
    """One source of one merchant's products. `synced_at` is when the newest fetch that has been loaded began."""

    id: int
    name: str
    merchant: Merchant
    config: Mapping[str, Any] = field(repr=False)
    paused: bool = False
    synced_at: datetime | None = None

    def parsed_config(self) -> FlowConfig:
        """Raises `ConfigurationError`: a row can be edited by hand, and a client can be uninstalled."""
        return parse_config(self.config)

    @property
    def invalid_because(self) -> str | None:
        try:
            self.parsed_config()
        except ConfigurationError as error:
            return str(error)
        return None

    @property
    def unscheduled_because(self) -> str | None:
        """Why the worker leaves this flow alone, if it does."""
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
    """One event of one run. `details` has a step's counts, and `seconds` how long it took."""

    data_flow_id: int
    flow_execution_id: UUID
    step: str
    status: str
    message: str
    details: Mapping[str, Any]
    seconds: float | None
    created_at: datetime
