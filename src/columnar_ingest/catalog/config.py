"""A flow's configuration: what is stored in its `DataFlow` row."""

import re
from collections.abc import Callable
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BaseModel, ConfigDict, Field, field_validator
from w3lib.encoding import http_content_type_encoding

from columnar_ingest.catalog.formats import NAMES
from columnar_ingest.catalog.formats.base import PRODUCT_FIELDS, SKU_FIELDS
from columnar_ingest.catalog.formats.column_filter import parse_condition
from columnar_ingest.catalog.formats.column_values import parse_column, parse_field, parse_text, parse_value
from columnar_ingest.catalog.formats.extras import ALL
from columnar_ingest.catalog.syntax.base import MAX_RECORDS
from columnar_ingest.errors import DeclarationError, nearest
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.redaction import mask_url, may_hold_password
from columnar_ingest.paths import Key, parse_path

MAPPABLE = ("id", "sku_id", *PRODUCT_FIELDS, *SKU_FIELDS)

# Up to the path or the query, with no colon but a port's or an IPv6 address's.
_PLAIN_SITE = re.compile(r"(?:\w+://)?+(?:[^/?#:]*@)?(?:\[[^\]]*\]|[^/?#:]*)(?::\d+)?[/?]")
# With a scheme, or with a host where the scheme was forgotten. Anything else is the name of a file.
_REMOTE = re.compile(r"://|@[\w-]+\.[\w.:-]+/")


class _FlowLimits(Limits):
    def _advice(self, limit: str) -> str:
        return f"Raise `max_{'bytes' if limit == 'body' else limit}` in the flow's configuration."


def _checked(entries: dict[str, Any], parse: Callable[[object, str], object]) -> dict[str, Any]:
    for name, data in entries.items():
        try:
            parse(data, name)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return {name: data.strip() if isinstance(data, str) else data for name, data in entries.items()}


class FlowConfig(BaseModel):
    """Make one with `registry.parse_config`, which also has the client check its `url` and `options`."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, str_strip_whitespace=True)

    client: str
    url: str = Field(min_length=1)
    options: dict[str, Any] = {}

    mapper: Literal[NAMES] | None = None  # type: ignore[valid-type]
    columns: dict[str, Any] = {}
    attributes: dict[str, Any] = {}
    where: dict[str, Any] = {}
    records: str | None = None
    header: bool = True
    member: str | None = Field(default=None, min_length=1)
    sheet: str | None = Field(default=None, min_length=1)
    currency: str | None = Field(default=None, pattern=r"^[A-Z]{3}$")
    decimal_separator: Literal[".", ","] | None = None
    encoding: str | None = None
    footer: str | None = Field(default=None, min_length=1)
    ignored_signs: list[Literal["more", "pages", "total", "error"]] = []
    timezone: str = "UTC"
    # Parquet holds no value of 2 GiB, and a response is one value.
    max_bytes: int = Field(default=2**30, ge=1, le=2_000_000_000)
    max_inflation: int = Field(default=Limits.inflation, ge=1)
    max_nesting: int = Field(default=Limits.nesting, ge=1)
    max_records: int = Field(default=MAX_RECORDS, ge=1)
    batch_size: int = Field(default=25_000, ge=1)

    max_archive_fraction: float = Field(default=0.2, ge=0, le=1)
    min_archive_count: int = Field(default=10, ge=0)
    allow_empty: bool = False
    max_price_factor: float = Field(default=3, ge=1, allow_inf_nan=False)
    max_price_fraction: float = Field(default=0.2, ge=0, le=1)
    min_price_count: int = Field(default=5, ge=0)
    max_sold_out_fraction: float = Field(default=0.6, ge=0, le=1)
    min_sold_out_count: int = Field(default=5, ge=0)
    max_reject_fraction: float = Field(default=0.5, ge=0, le=1)
    keep_snapshots: int | None = Field(default=None, ge=1)

    @property
    def limits(self) -> Limits:
        return _FlowLimits(body=self.max_bytes, inflation=self.max_inflation, nesting=self.max_nesting)

    @field_validator("url")
    @classmethod
    def _holds_no_secret(cls, url: str) -> str:
        if mask_url(url) != url:
            problem = f"{'it' if may_hold_password(url) else mask_url(url)} holds a secret"
        elif may_hold_password(url) and _REMOTE.search(url) and not _PLAIN_SITE.match(url):
            problem = "it holds a password"
        else:
            return url
        raise ValueError(
            f"{problem}, and a configuration is stored. Name environment variables instead, "
            "such as options.query_env or options.user_env and options.password_env"
        )

    @field_validator("columns")
    @classmethod
    def _maps_known_fields(cls, columns: dict[str, Any]) -> dict[str, Any]:
        for field in columns:
            if field not in MAPPABLE:
                raise ValueError(f"there is no field {field!r}. {nearest(field, MAPPABLE)}")
        if columns and "id" not in columns:
            raise ValueError("name the column of the product's `id`")
        return _checked(columns, parse_field)

    @field_validator("attributes")
    @classmethod
    def _are_values(cls, attributes: dict[str, Any]) -> dict[str, Any]:
        if attributes.get(ALL, True) not in (True, ALL):
            raise ValueError('write "*": "*" to keep every column that is not mapped')
        return _checked(attributes, lambda data, name: name == ALL or (parse_text(name), parse_value(data, "")))

    @field_validator("where", mode="before")
    @classmethod
    def _are_tests(cls, where: object) -> dict[str, Any]:
        if not isinstance(where, dict):
            raise ValueError('give a test for each column, as in {"State": "active", "Stock": {"above": 0}}')
        return _checked(where, lambda data, column: (parse_column(column), parse_condition(data)))

    @field_validator("records")
    @classmethod
    def _is_plain_path(cls, records: str | None) -> str | None:
        try:
            if records is None or all(isinstance(step, Key) for step in parse_path(records).steps):
                return records
        except DeclarationError as error:
            raise ValueError(str(error)) from None
        raise ValueError("give only the keys that lead to the list, as in result.products")

    @field_validator("encoding")
    @classmethod
    def _is_encoding(cls, encoding: str | None) -> str | None:
        if encoding and not http_content_type_encoding(f"charset={encoding}"):
            raise ValueError(f"{encoding!r} is no encoding that browsers know; use one such as utf-8 or windows-1251")
        return encoding

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{name!r} is no time zone; use a name such as Europe/Berlin") from None
        return name
