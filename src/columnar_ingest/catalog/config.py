"""A flow's configuration: what is stored in its `DataFlow` row."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from columnar_ingest.errors import ConfigurationError


class FlowConfig(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    client: str
    url: str
    options: dict[str, Any] = {}
    mapper: str | None = None
    columns: dict[str, str] = {}
    currency: str | None = None
    decimal_separator: Literal[".", ","] | None = None
    encoding: str | None = None
    max_archive_fraction: float = Field(0.2, ge=0, le=1)
    min_archive_count: int = Field(10, ge=0)
    allow_empty: bool = False
    keep_snapshots: int | None = Field(None, ge=1)


def parse_config(mapping: Mapping[str, Any]) -> FlowConfig:
    """Validate `mapping`, or raise `ConfigurationError`."""
    try:
        return FlowConfig.model_validate(mapping)
    except ValidationError as error:
        raise ConfigurationError(str(error)) from None
