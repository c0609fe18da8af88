"""Fetch and map a feed as a flow would, store nothing, and tell what came of it."""

import asyncio
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import polars as pl

from columnar_ingest.catalog.clients.base import Context, run_client
from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.inspection.proposal import Guess, propose
from columnar_ingest.catalog.inspection.survey import survey
from columnar_ingest.catalog.model import EMPTY, Batch
from columnar_ingest.catalog.registry import parse_config
from columnar_ingest.catalog.settings import Settings, variable
from columnar_ingest.catalog.syntax.base import Findings, UnknownLayoutError
from columnar_ingest.catalog.tasks import in_thread
from columnar_ingest.catalog.transform import transform
from columnar_ingest.errors import CatalogError, ConfigurationError, InputError
from columnar_ingest.raw.snapshots import Fetched
from columnar_ingest.store.partitions import Partitions

_REJECTS = 20
_SKUS = 10
_MAPPING = ("mapper", "columns", "attributes", "where")
_BARELY_GOOGLE = (
    "The feed has Google's id, title and price, but no links. If it is a list of another kind, only the columns that "
    "Google knows were read: `--propose` looks at them all."
)


@dataclass(frozen=True)
class Inspection:
    """The keys of `inspect --json`, which docs/inspect.md explains. With `guesses`, the figures are the proposal's."""

    format: str | None = None
    syntax: str | None = None
    encoding: str | None = None
    wrappings: Sequence[str] = ()
    completeness: str | None = None
    reasons: Sequence[str] = ()
    products: int | None = None
    skus: int | None = None
    images: int | None = None
    rejected: int | None = None
    without_price: int | None = None
    price_min: str | None = None
    price_max: str | None = None
    price_sum: str | None = None
    prices: Sequence[Mapping[str, Any]] = ()
    samples: Sequence[Mapping[str, Any]] = ()
    notes: Sequence[str] = ()
    rejects: Sequence[Mapping[str, str | None]] = ()
    headers: Sequence[str] = ()
    guesses: Sequence[Guess] = ()
    doubts: Sequence[str] = ()
    unused: Sequence[str] = ()
    config: Mapping[str, Any] | None = None
    error: str | None = None


async def inspect(given: Mapping[str, Any], *, samples: int, always_propose: bool = False) -> Inspection:
    """Of the feed that the configuration `given` names. Raises if it cannot be fetched or read."""
    config, settings = parse_config(given), Settings()
    given = {"client": config.client, "url": config.url} | {k: v for k, v in given.items() if k != "url"}
    fetched = await _fetch(config, settings)
    if not always_propose:
        try:
            known = replace(await _tried(fetched, config, settings, samples), config=given)
        except UnknownLayoutError:
            if config.columns or config.mapper:
                raise
        else:
            # JSON that breaks off may have its records under a key that only a proposal finds.
            if known.format or known.syntax != "json" or not known.reasons or config.columns or config.mapper:
                return known
            proposed = await _proposed(fetched, given, settings, samples)
            return proposed if proposed.guesses else known
    return await _proposed(fetched, given, settings, samples)


async def _proposed(fetched: Fetched, given: Mapping[str, Any], settings: Settings, samples: int) -> Inspection:
    config = parse_config(given)
    if not fetched.feeds:
        raise InputError("The feed is empty, so no mapping can be proposed.")
    findings = Findings(config.max_records, config.footer)
    found = await in_thread(partial(survey, fetched.feeds[0], config, findings), findings.cancel.set)
    proposal = propose(found)
    described = {
        **_read_as(findings),
        "headers": [column.name if not found.aligned else column.header for column in found.columns],
        "guesses": proposal.guesses,
        "doubts": proposal.doubts,
        "unused": proposal.unused,
    }
    if not proposal.guesses:
        error = f"No mapping can be proposed. {' '.join(proposal.doubts)}"
        return Inspection(**described, reasons=findings.reasons, notes=findings.notes, error=error)
    guessed = {name: value for name, value in proposal.settings.items() if name in _MAPPING or name not in given}
    given = {name: value for name, value in given.items() if name not in _MAPPING} | guessed
    try:
        tried = await _tried(fetched, parse_config(given), settings, samples)
    except (InputError, ConfigurationError) as failure:
        return Inspection(**described, config=given, error=f"The proposed mapping does not load as it is. {failure}")
    return replace(tried, **described, format=None, config=given)


async def _fetch(config: FlowConfig, settings: Settings) -> Fetched:
    context = Context(threading.Event(), Partitions(settings.store), {}, settings)
    try:
        async with asyncio.timeout(settings.fetch_timeout.total_seconds()) as limit:
            fetched = await in_thread(partial(run_client, config, context), context.cancel.set)
    except TimeoutError:
        if not limit.expired():
            raise
        raise CatalogError(
            f"The fetch took longer than {settings.fetch_timeout} ({variable('fetch_timeout')})."
        ) from None
    if fetched is None:
        raise CatalogError(f"The {config.client} client says that nothing changed, but it was not asked that.")
    return fetched


def _read_as(findings: Findings) -> dict[str, Any]:
    return {name: findings.read_as.get(name, getattr(Inspection, name)) for name in ("syntax", "encoding", "wrappings")}


async def _tried(fetched: Fetched, config: FlowConfig, settings: Settings, samples: int) -> Inspection:
    findings, parallelism = Findings(config.max_records, config.footer), settings.transform_parallelism
    mapped = await transform(fetched, config, now=datetime.now(UTC), parallelism=parallelism, findings=findings)
    batch = Batch(*(pl.concat(frames) for frames in zip(*(mapped.batches or [EMPTY]), strict=True)))
    format = findings.read_as.get("format")
    price, rejected = pl.col("price"), batch.rejects["external_id"]
    ranges = batch.skus.drop_nulls("price").group_by("currency").agg(skus=pl.len(), min=price.min(), max=price.max())
    lowest, highest, total = batch.skus.select(a=price.min(), b=price.max(), c=price.sum()).row(0)
    return Inspection(
        format=format,
        **_read_as(findings),
        completeness=str(mapped.verdict),
        reasons=list(dict.fromkeys(mapped.reasons)),
        products=batch.products.height,
        skus=batch.skus.height,
        images=int(batch.products["images"].list.len().sum()),
        rejected=rejected.drop_nulls().n_unique() + rejected.null_count(),
        without_price=batch.skus["price"].null_count(),
        price_min=_amount(lowest),
        price_max=_amount(highest),
        price_sum=_amount(total),
        prices=_rows(ranges.sort(-pl.col("skus").cast(pl.Int64), "currency")),
        samples=[_sample(product, batch) for product in batch.products.head(samples).to_dicts()],
        notes=list(dict.fromkeys([*fetched.notes, *mapped.notes])),
        rejects=batch.rejects.head(_REJECTS).to_dicts(),
        doubts=[_BARELY_GOOGLE] if format == "google" and not batch.products["url"].count() else [],
    )


def _sample(product: dict[str, Any], batch: Batch) -> dict[str, Any]:
    skus = batch.skus.filter(product_external_id=product["external_id"]).drop("product_external_id")
    return product | {"sku_count": skus.height, "skus": _rows(skus.head(_SKUS))}


def _rows(frame: pl.DataFrame) -> list[dict[str, Any]]:
    return [{k: _amount(v) if isinstance(v, Decimal) else v for k, v in row.items()} for row in frame.to_dicts()]


def _amount(amount: Decimal | None) -> str | None:
    """With two decimals, or as many more as it has."""
    if amount is None:
        return None
    whole, _, fraction = f"{amount:f}".partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"
