from importlib import import_module
from pathlib import Path

import polars as pl
import pytest

import oems
from columnar_ingest.pipeline.pipeline import load_pipelines
from oems import vehicles

MARKETS = {
    "audi": ["us"],
    "bmw": ["de", "us"],
    "dealer_com": ["us"],
    "genesis": ["us"],
    "gm": ["us"],
    "hyundai": ["us"],
    "kia": ["us"],
    "tesla": ["fr", "us"],
    "toyota": ["us"],
}
SCHEMAS = {"dealers": vehicles.DEALERS, "models": vehicles.MODELS, "inventory": vehicles.INVENTORY}

every_maker = pytest.mark.parametrize("maker", MARKETS)


@every_maker
def test_a_maker_has_the_shared_schemas_and_a_time_zone(maker):
    pipelines = load_pipelines(maker)
    assert [pipeline.market for pipeline in pipelines] == MARKETS[maker]
    for pipeline in pipelines:
        assert pipeline.timezone != "UTC"
        assert all(entity.schema is SCHEMAS[entity.name] for entity in pipeline.entities)


@pytest.mark.parametrize("maker", sorted(MARKETS.keys() - {"toyota"}))
def test_every_source_is_paced_by_a_distributed_throttle_that_its_readme_names(maker):
    readme = Path(oems.__file__).with_name(maker).joinpath("README.md").read_text()
    for source in (source for pipeline in load_pipelines(maker) for source in pipeline.sources):
        assert source.throttle.key.startswith(f"{maker}/")
        assert source.throttle.min_interval >= 0.5
        assert f"`{source.throttle.key}`" in readme


@every_maker
def test_a_maker_is_a_deployment_of_its_own(maker):
    repository = import_module(f"oems.{maker}.definitions").defs.get_repository_def()
    assert {key.path[0] for key in repository.asset_graph.get_all_asset_keys()} == {maker}
    assert len(repository.schedule_defs) == (0 if maker == "toyota" else len(MARKETS[maker]))


@pytest.mark.parametrize(
    ("spelling", "written", "meant"),
    [
        (vehicles.zip_code, ["02134", "021341234", " 02134-1234", "K1A 0B1"], ["02134", "02134", "02134", "K1A 0B1"]),
        (
            vehicles.web_address,
            ["a.example", "HTTP://a.example", " ", None],
            ["https://a.example", "HTTP://a.example", None, None],
        ),
        (vehicles.dollars, ["$48,770.00", "$0.00", "57540"], ["48770.00", None, "57540"]),
        (vehicles.unless_zero, ["0", "0.00", "0.5", "100"], [None, None, "0.5", "100"]),
    ],
)
def test_makers_spellings_are_made_one(spelling, written, meant):
    assert pl.select(spelling(pl.lit(pl.Series(written)))).to_series().to_list() == meant
