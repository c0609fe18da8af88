import json
import re
from decimal import Decimal

import pytest

from columnar_ingest.errors import InputError
from tests.catalog.feeds import mapped


@pytest.fixture
def feeds(shared):
    expected = json.loads((shared / "feeds/expected.json").read_text(encoding="utf-8"))["files"]
    return [(name, (shared / "feeds" / name).read_bytes(), facts) for name, facts in expected.items()]


def figures(result):
    return result.products.height, result.skus.height, result.skus["price"].sum(), result.rejects.height


@pytest.mark.parametrize("platform", ["shopify", "woocommerce", "google"])
def test_every_real_feed_gives_its_figures_with_no_configuration(feeds, platform):
    whole = [feed for feed in feeds if feed[0].startswith(platform) and "loaded" in feed[2]]
    assert whole
    for name, body, facts in whole:
        result, loaded = mapped(body), facts["loaded"]
        assert figures(result) == (loaded["products"], loaded["skus"], Decimal(loaded["price_sum"]), 0), name
        assert result.verdict == "complete", name
        assert bool(result.notes) or facts["facts"].get("well_formed", True), name


def test_every_further_feed_that_needs_no_mapping_gives_its_figures_and_images(shared):
    expected = json.loads((shared / "feeds/more/expected.json").read_text(encoding="utf-8"))["files"]
    known = {name: facts for name, facts in expected.items() if not facts["needs_mapping"]}
    assert known
    for name, facts in known.items():
        result = mapped((shared / "feeds" / name).read_bytes())
        assert figures(result) == (facts["products"], facts["skus"], Decimal(facts["price_sum"]), 0), name
        assert (result.products["images"].list.len().sum(), result.verdict) == (facts["images"], "complete"), name


def test_a_saved_page_of_woocommerce_products_is_short_if_it_names_variations(feeds):
    pages = [feed for feed in feeds if feed[2]["rule"] in ("woo_v3_products", "woo_store_api")]
    assert pages
    for name, body, facts in pages:
        result = mapped(body)
        assert figures(result) == (facts["products"], facts["skus"], Decimal(facts["price_sum"]), 0), name
        assert (result.verdict == "short") == bool(facts["facts"]["variation_ids_referenced"]), name


def test_variations_without_their_products_overwrite_nothing(feeds):
    pages = [feed for feed in feeds if feed[2]["rule"] == "woo_v3_variations"]
    assert pages
    for name, body, facts in pages:
        result = mapped(body)
        assert (result.ids, result.rejects["external_id"].n_unique(), result.verdict) == (
            [],
            facts["products"],
            "short",
        ), name


def test_a_real_dump_loads_its_inline_variations_and_its_flattened_twin_asks_for_a_mapping(shared):
    expected = json.loads((shared / "feeds/more/expected.json").read_text(encoding="utf-8"))["files"]
    inline, flat = "more/bambini-trimmed.json.gz", "more/bambini-flat.csv.gz"
    with pytest.raises(InputError, match="flattened") as refusal:
        mapped((shared / "feeds" / flat).read_bytes())
    advised = json.loads(re.search(r"\{.*\}", str(refusal.value))[0])
    for name, settings in ((inline, {}), (flat, advised)):
        result, facts = mapped((shared / "feeds" / name).read_bytes(), **settings), expected[name]
        assert figures(result) == (facts["products"], facts["skus"], Decimal(facts["price_sum"]), 0), name
        assert result.verdict == "complete", name


MAPPINGS = {
    "bambini.xlsx": {"id": "sku", "price": "net_retail_price", "images": {"column": "images", "split": ";"}},
    "bambini-flat.csv.gz": {"id": "id", "price": "price", "images": {"all": ["main_image", "all_images"]}},
    "plain-nameit.xml": {
        "id": "styleid",
        "sku_id": "id",
        "price": "saleprice",
        "regular_price": "price_old",
        "images": {"all": ["image", "additional_image_link"]},
    },
    "supplier-graef.csv": {"id": "Artikelnummer", "title": "Artikelname", "price": "Brutto-VK", "gtin": "GTIN"},
    "supplier-asco.csv": {
        "id": "#4",
        "title": {"template": "{#1} x {#2} x {#3}"},
        "price": "Cena katalogowa 2022",
        "currency": {"constant": "PLN"},
    },
    "awin.csv": {
        "id": "aw_product_id",
        "price": "search_price",
        "images": {"all": ["image_url", "merchant_image_url", {"column": "alternate_image", "split": ","}]},
    },
}


def test_every_feed_that_needs_a_mapping_gives_its_figures_and_images_with_one(shared):
    expected = json.loads((shared / "feeds/more/expected.json").read_text(encoding="utf-8"))["files"]
    for name, columns in MAPPINGS.items():
        result, facts = mapped((shared / "feeds/more" / name).read_bytes(), columns=columns), expected[f"more/{name}"]
        assert figures(result) == (facts["products"], facts["skus"], Decimal(facts["price_sum"]), 0), name
        assert (result.products["images"].list.len().sum(), result.verdict) == (facts["images"], "complete"), name
    assert {f"more/{name}" for name in MAPPINGS} == {name for name, one in expected.items() if one["needs_mapping"]}
