"""What `flow add` says of a URL and the options beside it."""

import pytest

from columnar_ingest.catalog.clients.places.reading import locate
from columnar_ingest.catalog.registry import parse_config
from columnar_ingest.errors import ConfigurationError

LOGIN = {"user_env": "U", "password_env": "P"}


def test_a_page_size_or_order_in_a_shops_url_stays():
    url = "acme.example/wp-json/wc/v3/products?per_page=5&lang=fr&orderby=date&order=desc&limit=3&page=1"
    stored = parse_config({"client": "woocommerce", "url": url}).url
    assert stored == "https://acme.example?per_page=5&lang=fr&orderby=date&order=desc&limit=3"
    assert parse_config({"client": "woocommerce", "url": stored}).url == stored


@pytest.mark.parametrize(
    ("client", "query", "options"),
    [
        ("shopify", "limit=251", {}),
        ("shopify", "limit=all", {}),
        ("woocommerce", "per_page=0", {}),
        ("woocommerce", "per_page=101", {}),
        ("woocommerce", "per_page=5", {"page_size": 6}),
    ],
)
def test_a_page_size_that_cannot_be_sent_is_refused(client, query, options):
    with pytest.raises(ConfigurationError, match=query):
        parse_config({"client": client, "url": f"acme.example?{query}", "options": options})


@pytest.mark.parametrize("options", [{"token_file": "/token"}, {"client_id_env": "I", "client_secret_env": "S"}])
def test_a_query_beside_admin_credentials_is_refused_before_the_flow_is_stored(options):
    with pytest.raises(ConfigurationError, match=r"\?country=DE cannot be used"):
        parse_config({"client": "shopify", "url": "acme.myshopify.com?country=DE", "options": options})


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("sftp://acme@files.example:2222/out/a%20b?.csv", "/out/a b?.csv"),
        ("SFTP://files.example/~/feed.csv", "feed.csv"),
        ("ftp://me%40acme.example@files.example/out/feed.csv", "out/feed.csv"),
        ("ftps://[2001:db8::1]:990//out/feed.csv", "/out/feed.csv"),
        ("s3://bucket/a%20b#1.csv", "a%20b#1.csv"),
    ],
)
def test_a_servers_url_is_stored_as_it_is_and_its_path_read_as_that_servers_tools_do(url, path):
    options = {"password_env": "P"} if "@" in url else LOGIN
    assert locate(parse_config({"client": "file", "url": url, "options": options}).url)[1] == path


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("sftp://me:s3cr3t@files.example/feed", {}, "holds a secret"),
        ("ftp://me@acme.example:s3cr3t@files.example/feed", {}, "holds a secret"),
        ("ftp://me:s3cr3t/x@files.example/feed", {}, "holds a password"),
        ("ftp://files.example/out/", {}, "must name a file"),
        ("ftp://files.example/a%0D%0ADELE%20b", {}, "must name a file"),
        ("s3://bucket", {}, "must name a file"),
        ("s3://files.example:9000/bucket/feed", {}, "endpoint_url"),
        ("s3://bucket/feed", {"endpoint_url": "files.example"}, "must start with http"),
        ("sftp://files.example/feed", LOGIN | {"host_key": "yes"}, "host_key"),
        ("sftp://files.example/feed", LOGIN | {"known_hosts": "hosts"}, "absolute path"),
        ("sftp://files.example/feed", {}, "SFTP needs"),
        ("sftp://me@files.example/feed", LOGIN, "not in both"),
        ("ftp://files.example/feed", {"password_env": "P"}, "both user_env and password_env"),
        ("ftp://files.example/feed", {"ca_bundle": "/ca.pem"}, "ca_bundle is for ftps://"),
        ("s3://bucket/feed", {"query_file": {"k": "/key"}}, "query_env is for http"),
        ("https://files.example/feed", {"pasword_file": "/word"}, "Did you mean 'password_file'"),
    ],
)
def test_a_mistake_is_named_and_no_secret_repeated(url, options, message):
    with pytest.raises(ConfigurationError, match=message) as refusal:
        parse_config({"client": "file", "url": url, "options": options})
    assert "s3cr3t" not in str(refusal.value)


@pytest.mark.parametrize("client", ["shopify", "woocommerce"])
def test_a_password_without_a_user_or_a_scheme_is_refused(client):
    with pytest.raises(ConfigurationError, match="holds a secret") as refusal:
        parse_config({"client": client, "url": ":swordfish@acme.example"})
    assert "swordfish" not in str(refusal.value)


@pytest.mark.parametrize("endpoint", ["https://me:s3cr3t/x@files.example", "https://me:/s3cr3t@files.example"])
def test_an_endpoint_with_a_password_is_refused_without_quoting_it(endpoint):
    with pytest.raises(ConfigurationError, match="holds a secret") as raised:
        parse_config({"client": "file", "url": "s3://bucket/feed", "options": {"endpoint_url": endpoint}})
    assert "s3cr3t" not in str(raised.value)
