"""Shopify's expiring offline tokens, against real PostgreSQL."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from chaos.flows.oauth import CLIENT_ID, CLIENT_SECRET, TOKEN_PATH, TokenShop
from columnar_ingest.catalog.clients import tokens
from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.flow import Flow
from columnar_ingest.catalog.settings import Settings
from columnar_ingest.testing import Reply, faults
from tests.catalog.clients.helpers import stored_text
from tests.catalog.shop import no_lock
from tests.servers import sql

KEY, OTHER_KEY = "k" * 32, "Zm9v+/" * 8


class App(TokenShop):
    def __init__(self, origin, shop, folder):
        super().__init__(origin)
        self.shop, self.file = shop, folder / "refresh"
        self.file.write_text(self.authorise() + "\n")
        self.config = {"client": "shopify", "url": origin.url}
        self.options = {"client_id_env": "ID", "client_secret_env": "SECRET", "attempts": 2, "backoff": 0}
        self.configure()

    def configure(self, **options):
        self.shop.configure(**self.config, options={**self.options, "refresh_token_file": str(self.file), **options})

    def run(self, key=KEY, name="shop", **how):
        """As a worker of its own would."""
        with Database(self.shop.url) as database:
            settings = Settings(store=self.shop.store, token_key=key)
            return asyncio.run(
                Flow(self.shop.registry.flow(name), database, lock=no_lock, settings=settings).run(**how)
            )

    def syncs(self, **how):
        result = self.run(**how)
        assert result.status == "completed", result.message

    def an_hour_passes(self):
        self.expire()
        sql(self.shop.url, "UPDATE catalog.token SET good_until = good_until - interval '1 hour'")


@pytest.fixture
def app(origin, shop, tmp_path, monkeypatch):
    monkeypatch.setenv("ID", CLIENT_ID)
    monkeypatch.setenv("SECRET", CLIENT_SECRET)
    return App(origin, shop, tmp_path)


def test_the_pair_is_kept_between_runs_rotated_when_it_ends_and_never_stored_in_the_clear(app, origin, tmp_path):
    app.syncs()
    app.syncs()
    assert (app.refreshes, app.shop.live("sku")) == (1, {"10"})
    for _ in range(2):
        app.an_hour_passes()
        before = len(origin.requests)
        app.syncs()
        assert origin.requests[before].path == TOKEN_PATH
    assert (app.refreshes, app.dead_sent) == (3, 0)
    tables = sql(app.shop.url, "SELECT tablename FROM pg_tables WHERE schemaname = 'catalog'")
    kept = repr([sql(app.shop.url, f"SELECT t::text FROM catalog.{name} t") for (name,) in tables])
    kept += stored_text(tmp_path / "store")
    assert not [secret for secret in (*app.issued, CLIENT_SECRET, CLIENT_ID, KEY) if secret in kept]


def test_a_token_that_ends_in_the_middle_of_an_export_is_refreshed_and_the_export_goes_on(app, origin):
    app.on_query = lambda text: "node(id" in text and app.refreshes == 1 and app.expire()
    app.syncs()
    assert (app.refreshes, sum(b"bulkOperationRunQuery" in request.body for request in origin.requests)) == (2, 1)


def test_a_dry_run_keeps_the_pair_that_it_rotated(app):
    app.syncs(dry_run=True)
    assert not app.shop.live()
    app.an_hour_passes()
    app.syncs()
    assert app.dead_sent == 0


def test_workers_at_once_refresh_once_also_for_two_flows_of_one_shop(app):
    app.shop.registry.add_flow("twin", merchant="shop", config=app.shop.registry.flow("shop").config)
    app.on_refresh = lambda: threading.Event().wait(0.4)
    for hour in (1, 2):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: app.syncs(name=name, dry_run=True), ["shop", "twin", "shop"]))
        assert (app.refreshes, app.dead_sent) == (hour, 0)
        app.an_hour_passes()


@pytest.mark.parametrize("fault", [faults.cut_length(), faults.status(503), faults.bot_wall()])
def test_an_answer_that_is_lost_costs_no_authorisation(app, origin, fault):
    app.syncs()
    app.an_hour_passes()
    origin.inject(fault, path=TOKEN_PATH, times=2)
    failed = app.run()
    assert (failed.status, "authorise" in failed.message, "shprt_" in failed.message) == ("failed", False, False)
    app.syncs()


def test_a_pair_that_cannot_be_committed_is_not_used(app, origin):
    app.syncs()
    app.an_hour_passes()
    holder = "FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction'"
    app.on_refresh = lambda: sql(app.shop.url, f"SELECT pg_terminate_backend(pid, 9000) {holder}")
    assert "PostgreSQL cannot be reached" in app.run().message
    assert origin.requests[-1].path == TOKEN_PATH
    app.on_refresh = lambda: None
    app.syncs()


def test_a_holder_that_never_lets_go_keeps_nobody_waiting_for_ever(app, monkeypatch):
    app.syncs()
    monkeypatch.setattr(tokens, "_FROZEN_AFTER", 0)
    app.configure(timeout=0.1)
    with psycopg.connect(app.shop.url) as holder:
        holder.execute("UPDATE catalog.token SET pair = pair")
        assert "Another worker" in app.run().message


@pytest.mark.parametrize("refusal", [None, Reply({"error": "invalid_grant"}, 400)])
def test_a_dead_token_asks_for_a_new_authorisation_and_that_takes_over(app, origin, refusal):
    app.syncs()
    renewed = app.authorise()
    if refusal:
        origin.inject(lambda *_: refusal, path=TOKEN_PATH)
    said = app.run().message
    assert "the merchant must authorise again" in said
    assert "shprt_" not in said
    app.file.write_text(renewed)
    app.syncs()
    app.an_hour_passes()
    app.syncs()


def test_a_worker_with_the_earlier_token_in_its_environment_uses_the_new_pair(app):
    app.syncs()
    earlier = app.file.read_text()
    app.file.write_text(app.authorise())
    app.syncs()
    app.file.write_text(earlier)
    app.an_hour_passes()
    app.syncs()
    assert app.dead_sent == 0


def test_a_token_that_never_worked_neither_opens_the_stored_pair_nor_harms_it(app):
    app.syncs()
    right = app.file.read_text()
    app.file.write_text("shprt_mistyped")
    assert app.run().status == "failed"
    app.file.write_text(right)
    app.syncs()
    assert app.refreshes == 1


@pytest.mark.parametrize(("key", "message"), [(None, "is not set"), ("short", "fewer than 32")])
def test_without_a_key_the_refresh_token_is_not_spent(app, origin, key, message):
    said = app.run(key).message
    assert ("COLUMNAR_INGEST_TOKEN_KEY" in said, message in said, origin.requests) == (True, True, [])


def test_a_wrong_key_is_named_and_a_key_can_be_replaced(app):
    app.syncs()
    assert "cannot be decrypted with this COLUMNAR_INGEST_TOKEN_KEY" in app.run(OTHER_KEY).message
    app.an_hour_passes()
    app.syncs(key=f"{OTHER_KEY}, {KEY}")
    app.syncs(key=OTHER_KEY)
    app.file.write_text(app.authorise())
    app.syncs(key="a third key after all others were lost")


def test_a_wrong_client_secret_is_not_blamed_on_the_merchant(app, monkeypatch):
    monkeypatch.setenv("SECRET", "shpss_wrong")
    assert "Check the client's id and secret" in app.run().message
