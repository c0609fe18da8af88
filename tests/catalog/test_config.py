import pytest

from columnar_ingest.catalog.config import FlowConfig
from columnar_ingest.catalog.registry import parse_config
from columnar_ingest.errors import ConfigurationError


def parsed(**settings):
    return parse_config({"client": "file", "url": "https://shop.example/feed.xml", **settings})


def test_the_archive_guard_has_safe_defaults_and_a_stored_configuration_comes_back_the_same():
    config = parsed(options={"header_env": {"X-Api-Key": "UNSET_VARIABLE"}}, columns={"id": "No"})
    assert (config.max_archive_fraction, config.min_archive_count, config.allow_empty) == (0.2, 10, False)
    assert parse_config(config.model_dump(mode="json", exclude_defaults=True)) == config


def test_a_relative_path_is_stored_absolute_for_workers_that_run_elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        parsed(url="a feed.csv").url
        == parsed(url=(tmp_path / "a feed.csv").as_uri()).url
        == str(tmp_path / "a feed.csv")
    )


@pytest.mark.parametrize(
    ("client", "given", "stored"),
    [
        ("shopify", "acme.myshopify.com", "https://acme.myshopify.com"),
        ("shopify", "https://acme.example/products.json?limit=5", "https://acme.example?limit=5"),
        ("shopify", "acme.example/de/products.json?country=DE&page=1", "https://acme.example/de?country=DE"),
        ("woocommerce", "acme.example/?rest_route=/wc/v3/products&lang=fr", "https://acme.example?lang=fr"),
        ("woocommerce", "http://acme.example/shop/wp-json/wc/v3/products", "http://acme.example/shop"),
    ],
)
def test_a_shop_may_be_named_by_its_host_or_its_api(client, given, stored):
    assert parsed(client=client, url=given).url == stored


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"client": "shopfy"}, "Did you mean 'shopify'"),
        ({"client": 3}, "client: Input should be a valid string"),
        ({"curency": "EUR"}, "curency: no such setting. Did you mean 'currency'"),
        ({"client": "shopify", "token_env": "T"}, "Did you mean 'options.token_env'"),
        ({"options": {"timeot": 1}}, "options.timeot: no such setting. Did you mean 'timeout'"),
        ({"columns": {"id": "a", "prize": "b"}}, "Did you mean 'price'"),
        ({"columns": {"title": "a"}}, "`id`"),
        ({"columns": {"id": "a"}, "mapper": "google"}, "not both"),
        ({"attributes": {"color": {"first": ["a", "b"]}}}, "`columns` too"),
        ({"mapper": "csv"}, "shopify_csv"),
        ({"records": "a[*]"}, "only the keys"),
        ({"max_archive_fraction": 20}, "max_archive_fraction"),
        ({"encoding": "hex"}, "no encoding"),
        ({"timezone": "Mars/Olympus"}, "no time zone"),
        ({"url": "gopher://shop.example/feed"}, "http or https"),
        ({"client": "shopify", "url": "acme.example/products.json?page=3"}, "page=3, but a flow reads every page"),
        ({"client": "shopify", "options": {"signature_env": "S"}}, "both signature_env and signature_input_env"),
        ({"url": " "}, "url"),
        ({"client": "inventory", "url": "../etc"}, "not an asset key"),
        ({"client": "inventory", "url": "a/b?dealer_id="}, "dealer_id=07A11"),
        ({"client": "woocommerce", "options": {"key_env": "K"}}, "both key_env and secret_env"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        parsed(**settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"url": "https://me:s3cr3t@shop.example/feed"},
        {"url": "https://shop.example/feed?api_key=s3cr3t"},
        {"client": "woocommerce", "url": "shop.example/wp-json?consumer_secret=s3cr3t"},
        {"client": "shopify", "url": "me:s3cr3t@acme.myshopify.com"},
        {"options": {"headers": {"Authorization": "Bearer s3cr3t"}}},
        {"client": "shopify", "options": {"token_env": "shpat_s3cr3t"}},
        {"client": "shopify", "options": {"token": "s3cr3t"}},
    ],
)
def test_a_secret_is_refused_and_not_repeated(settings):
    with pytest.raises(ConfigurationError) as refusal:
        parsed(**settings)
    assert "s3cr3t" not in str(refusal.value)
    assert refusal.value.__cause__ is None


@pytest.mark.parametrize(
    "url",
    [
        "https://me:s3cr3t/s3cr3t@shop.example/f.csv",
        "https://me:s3cr3t/s3cr3t@shop.example/f.csv?api_key=k",
        "https://me:p@s3cr3t/s3cr3t@shop.example/f.csv",
        "https://me:/s3cr3t@shop.example/f.csv",
        "https://me:12#s3cr3t@shop.example/f.csv",
        "https://me:12/s3cr3t@shop.example/f.csv?api_key=k",
        "sftp://me:s3cr3t#s3cr3t@host/f",
        "ftp://me@acme.example:s3cr3t?s3cr3t@host/f",
        "s3://KEY:s3cr3t/s3cr3t@bucket/f",
        "me:s3cr3t@ftp.shop.example/f.csv",
    ],
)
def test_a_password_is_refused_whatever_it_is_made_of_and_whichever_client_would_get_it(url):
    with pytest.raises(ValueError, match=r"holds a (secret|password)") as refusal:
        FlowConfig(client="any", url=url)
    assert "s3cr3t" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    [
        "https://shop.example:8443/feeds/me@acme.example/f.csv",
        "https://shop.example:8443?for=me@acme.example",
        "https://[2001:db8::1]/@acme/f.csv",
        "sftp://me@acme.example@host:2222/in/#1@2x.csv",
        "/srv/12:00@acme.example/f.csv",
        "file:///srv/12:00@acme.example/f.csv",
        "feed:v2@acme.csv",
    ],
)
def test_a_colon_and_an_at_sign_alone_are_no_password(url):
    assert FlowConfig(client="any", url=url).url == url
