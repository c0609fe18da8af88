"""`PUBLIC_URLS_ONLY` in each HTTP client, against our own origins."""

import asyncio

import pytest

from columnar_ingest.catalog.clients import Client, base
from columnar_ingest.errors import FetchError
from columnar_ingest.http import addresses, http_get_with_retry
from columnar_ingest.testing import Origin
from tests.catalog.clients.helpers import extracted
from tests.catalog.clients.test_shopify import TOKEN, Admin
from tests.catalog.shop import item

APP = {"client_id_env": "TOKEN", "client_secret_env": "TOKEN"}


@pytest.fixture
def _rule(monkeypatch):
    monkeypatch.setenv("COLUMNAR_INGEST_PUBLIC_URLS_ONLY", "true")
    monkeypatch.setenv("TOKEN", TOKEN)


@pytest.mark.usefixtures("_rule")
@pytest.mark.parametrize(("client", "options"), [("file", {}), ("shopify", {}), ("shopify", APP), ("woocommerce", {})])
def test_no_client_sends_anything_to_loopback(origin, tmp_path, client, options):
    with pytest.raises(FetchError, match=r"loopback.*PUBLIC_URLS_ONLY"):
        extracted(tmp_path, client, origin.url, **options)
    assert not origin.requests


@pytest.mark.usefixtures("_rule")
def test_the_download_of_an_export_is_checked(origin, tmp_path, monkeypatch):
    monkeypatch.setattr(addresses, "is_public", lambda address: not origin.requests)
    with Origin() as files, pytest.raises(FetchError, match=r"export\.jsonl.*PUBLIC_URLS_ONLY"):
        Admin(origin, files).sync(tmp_path)
    assert not files.requests


@pytest.mark.usefixtures("_rule")
def test_it_holds_for_a_client_of_another_package_and_for_nothing_outside_a_fetch(origin, tmp_path, monkeypatch):
    class Erp(Client):
        def fetch(self, context):
            http_get_with_retry(self.config.url)

    monkeypatch.setattr(base, "client_class", lambda name: Erp)
    with pytest.raises(FetchError, match="PUBLIC_URLS_ONLY"):
        extracted(tmp_path, "file", origin.add("/", "ok"))
    assert http_get_with_retry(origin.url).body == b"ok"


def test_a_flow_follows_the_settings_that_it_is_given(shop):
    result = asyncio.run(shop.offer([item(1)]).flow(public_urls_only=True).run())
    assert (result.status, "local path" in result.message, shop.live()) == ("failed", True, set())
