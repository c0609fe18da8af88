"""`inspect`, from a supplier's file to its rows in a real database."""

import gzip
import io
import json
import sys
import tomllib
from decimal import Decimal
from pathlib import Path

import pytest

from columnar_ingest.cli import main
from columnar_ingest.testing import Origin
from tests.catalog.feeds import delimited, item, rss
from tests.catalog.packing import workbook, zipped
from tests.cli.test_flow import cli  # noqa: F401
from tests.servers import database_url, redis_url, sql  # noqa: F401

LIST = [["Art.-Nr.", "Bezeichnung", 'Preis "A" (€)'], ["K-1", "Tasse", "4,50"], ["K-2", "Teller", "1.299,00"]]
FEED = rss(item(1, "5 EUR"), item(2, "7.125 EUR"), item(3, "9.50 USD"), item(4, "ask us"))


@pytest.fixture
def inspect(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNAR_INGEST_DATABASE_URL", f"postgresql:///none?host={tmp_path}")
    Path("list.csv").write_text(delimited(*LIST, delimiter=";"), encoding="utf-8")

    def run(line, code=0):
        assert main(["inspect", *line.split()]) == code, capsys.readouterr()
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in line else out + err

    return run


def test_a_known_feed_is_described_and_nothing_is_stored(inspect, tmp_path):
    Path("feed.gz").write_bytes(gzip.compress(FEED.encode()))
    found = inspect("feed.gz --json --samples 1")
    expected = {"format": "google", "syntax": "xml", "encoding": "utf-8", "wrappings": ["gzip"], "guesses": []}
    expected |= {"products": 3, "skus": 3, "rejected": 1, "completeness": "complete", "price_sum": "21.625"}
    assert expected.items() <= found.items()
    assert [list(one.values()) for one in found["prices"]] == [["EUR", 2, "5.00", "7.125"], ["USD", 1, "9.50", "9.50"]]
    assert [(one["title"], one["skus"][0]["price"]) for one in found["samples"]] == [("Mug", "5.00")]
    assert [(one["external_id"], one["text"]) for one in found["rejects"]] == [("4", "ask us")]
    shown = inspect("feed.gz")
    assert all(text in shown for text in ("google", "3 products", "5.00 to 7.125 EUR", "ask us", "flow add"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["feed.gz", "list.csv"]


@pytest.mark.parametrize("name", ["acme.json", "acme.toml"])
def test_a_proposal_is_loaded_only_once_it_is_given_to_a_flow(cli, name):  # noqa: F811
    Path("list.xlsx").write_bytes(workbook(LIST))
    cli("flow add list --merchant acme --client file --url list.xlsx")
    assert "Guessed" in cli(f"inspect list.xlsx -o {name}")
    refusal = cli("flow run list --json", 1)["error"]
    assert "'Bezeichnung'" in refusal
    assert refusal.endswith(f"columnar-ingest inspect {Path('list.xlsx').absolute()}")
    assert cli(f"inspect list.xlsx --config {name} --json")["format"] == "columns"
    cli(f"flow add mapped --merchant acme --config {name}")
    assert cli("flow run mapped --json")["inserted"] == 2
    prices = sql(cli.database, "SELECT price, currency FROM catalog.sku ORDER BY price")
    assert prices == [(Decimal("4.5"), "EUR"), (1299, "EUR")]


def test_toml_marks_each_guess_and_says_what_json_does(inspect):
    Path("given.json").write_text('{"options": {"headers": {"X.A": "\\\\\\"#"}}, "max_price_factor": 2.5}')
    found = inspect("list.csv --config given.json -o a.toml --json")
    text = Path("a.toml").read_text(encoding="utf-8")
    assert (tomllib.loads(text), found["output"]) == (found["config"], "a.toml")
    assert text.count("# guessed: ") == len(found["guesses"]) == 5


@pytest.mark.parametrize("blank", [None, [None, "no"], {"not": {"not": None}}])
def test_toml_keeps_a_test_for_a_blank(inspect, blank):
    Path("list.csv").write_text("no,cost,Deleted\nA,1.50,\nB,2.50,yes\n")
    Path("a.json").write_text(json.dumps({"columns": {"id": "no", "price": "cost"}, "where": {"Deleted": blank}}))
    assert inspect("list.csv --config a.json -o a.toml --json")["products"] == 1
    assert inspect("list.csv --config a.toml --json")["products"] == 1


def test_nothing_is_overwritten_unasked_and_the_feed_never(inspect):
    Path("a.json").write_text("mine")
    assert "--force" in inspect("list.csv -o a.json --json", 1)["error"]
    assert Path("a.json").read_text() == "mine"
    assert "the feed itself" in inspect("list.csv -o ./list.csv --force", 2)
    inspect("list.csv -o a.json --force")
    assert json.loads(Path("a.json").read_bytes())["columns"]["id"] == "Art.-Nr."


def test_a_sheet_in_an_archive_is_asked_for_and_kept_in_the_configuration(inspect):
    Path("all.zip").write_bytes(zipped({"a.xlsx": workbook(Old=LIST[:2], New=LIST), "b.csv": "a,b\n"}))
    assert "--member" in inspect("all.zip", 1)
    assert "'Old', 'New'" in inspect("all.zip --member a.xlsx", 1)
    found = inspect("all.zip --member a.xlsx --sheet New --json")
    assert (found["products"], found["config"]["member"], found["config"]["sheet"]) == (2, "a.xlsx", "New")


def test_a_url_is_fetched_once_with_its_credentials_and_judged(inspect, monkeypatch):
    monkeypatch.setenv("FEED_KEY", "s3cret-of-acme")
    Path("login.json").write_text('{"options": {"query_env": {"key": "FEED_KEY"}}}')
    with Origin() as origin:
        origin.add("/list", delimited(*LIST, ["K-3", "s3cret-of-acme", "5"], ["K-4", "Kan"])[:-1].encode())
        found = inspect(f"{origin.url}/list --config login.json --json")
        assert [request.params for request in origin.requests] == [{"key": "s3cret-of-acme"}]
        monkeypatch.setenv("COLUMNAR_INGEST_PUBLIC_URLS_ONLY", "true")
        assert "PUBLIC_URLS_ONLY" in inspect(f"{origin.url}/list", 1)
    assert (found["completeness"], found["products"]) == ("short", 3)
    assert "s3cret" not in json.dumps(found)


def test_a_file_without_a_catalogue_fails_with_its_headers_and_writes_nothing(inspect):
    Path("people.csv").write_text("Name,\x1b[2JCity\nAl,Rome\nAl,Oslo\n")
    found = inspect("people.csv -o a.json --json", 1)
    assert (found["headers"], found["config"], Path("a.json").exists()) == (["Name", "\x1b[2JCity"], None, False)
    assert "\x1b" not in inspect("people.csv", 1)
    assert "absent.csv" in inspect("absent.csv --json", 1)["error"]


def test_letters_that_the_output_lacks_are_escaped(inspect, monkeypatch):
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    inspect("list.csv")
    assert rb"\u20ac" in out.buffer.getvalue()
