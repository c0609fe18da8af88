from datetime import date
from decimal import Decimal

import polars as pl
import pytest

from columnar_ingest.errors import ConfigurationError, MissingPartitionError
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict
from oems.vehicles import INVENTORY
from tests.catalog.clients.helpers import extracted, synced

ASSET = "acme/us/consolidated/inventory"
CAR = {"make": "Acme", "model": "Q", "model_year": 2026, "msrp": Decimal("50000.00"), "currency": "USD"}


def consolidate(store, day, verdict=Verdict.COMPLETE, price="48999.50", source="a"):
    cars = [
        CAR | {"entity_id": "V1", "vin": "V1", "dealer_id": "07A", "price": Decimal(price), "sources": [source]},
        CAR | {"entity_id": "V2", "vin": "V2", "dealer_id": "07A"},
        CAR | {"entity_id": None, "dealer_id": "07A"},
        CAR | {"entity_id": "V3", "vin": "V3", "dealer_id": "08B"},
    ]
    with Partitions(store).draft(ASSET, date(2026, 6, day)) as draft:
        draft.frame(pl.DataFrame(cars, {"entity_id": pl.String, **INVENTORY, "sources": pl.List(pl.String)}))
        draft.overwrite(Footer(verdict))


def test_a_dealers_cars_of_the_latest_day_are_its_products(tmp_path):
    consolidate(tmp_path, 1, price="1")
    consolidate(tmp_path, 2)
    result = synced(tmp_path, "inventory", f"{ASSET}?dealer_id=07A")
    assert (result.prices, result.verdict, result.rejects.height) == ({"V1": "48999.5", "V2": "50000"}, "complete", 1)
    assert (result.product("V1")["title"], result.sku("V1")["currency"]) == ("2026 Acme Q", "USD")
    assert ("V1", None, "vin", "V1") in result.attributes.rows()
    assert synced(tmp_path, "inventory", ASSET).ids == ["V1", "V2", "V3"]
    assert synced(tmp_path, "inventory", f"{ASSET}?dealer_id=none").ids == []


@pytest.mark.parametrize("verdict", [Verdict.SHORT, Verdict.UNKNOWN])
def test_the_partitions_verdict_travels(tmp_path, verdict):
    consolidate(tmp_path, 1, verdict)
    result = synced(tmp_path, "inventory", ASSET)
    assert (result.verdict, result.reasons) == (verdict, f"{ASSET} is {verdict} for 2026-06-01.")


def test_the_same_cars_from_another_source_are_the_same_snapshot(tmp_path):
    for day, source in ((1, "a"), (2, "b")):
        consolidate(tmp_path, day, source=source)
        assert extracted(tmp_path, "inventory", ASSET)[0].reused == (day == 2)


def test_any_entity_is_read_with_a_column_mapping(tmp_path):
    consolidate(tmp_path, 1)
    settings = {"columns": {"id": "entity_id", "tags": "sources", "price": "msrp"}}
    assert synced(tmp_path, "inventory", ASSET, settings=settings).product("V1")["tags"] == ["a"]


def test_a_wrong_asset_or_column_gets_the_nearest_right_one(tmp_path):
    consolidate(tmp_path, 1)
    with pytest.raises(MissingPartitionError, match=f"Did you mean '{ASSET}'"):
        synced(tmp_path, "inventory", ASSET[:-1])
    with pytest.raises(ConfigurationError, match="Did you mean 'dealer_id'"):
        synced(tmp_path, "inventory", f"{ASSET}?dealer=07A")


def test_any_column_can_be_kept_as_an_attribute(tmp_path):
    consolidate(tmp_path, 1)
    result = synced(tmp_path, "inventory", ASSET, settings={"attributes": {"seen_by": "sources[*]"}})
    assert ("V1", None, "seen_by", "a") in result.attributes.rows()
