import base64
import os

import pytest

from columnar_ingest.catalog.clients import ClientOptions
from columnar_ingest.catalog.clients.base import client_class
from columnar_ingest.catalog.registry import parse_config
from columnar_ingest.errors import ConfigurationError, FetchError
from columnar_ingest.http import Bearer, http_get_with_retry
from columnar_ingest.http.auth import read_secret
from columnar_ingest.testing import Reply
from tests.catalog.clients.helpers import stored_text, synced

FEED = "id,title,price\n1,Mug,5\n"


def test_files_and_variables_mix_and_are_masked_alike(origin, tmp_path, monkeypatch):
    for name, ending in (("user", "\n"), ("password", "\r\n"), ("header", ""), ("query", "\n\n")):
        (tmp_path / name).write_bytes(f"\ufeffs3cr3t-{name}{ending}".encode())
    monkeypatch.setenv("OTHER", "s3cr3t-other")
    options = {
        "user_file": str(tmp_path / "user"),
        "password_file": str(tmp_path / "password"),
        "header_file": {"X-Pass": str(tmp_path / "header")},
        "header_env": {"X-Other": "OTHER"},
        "query_file": {"k": str(tmp_path / "query")},
    }
    url = origin.add("/feed", FEED + "2,s3cr3t-header s3cr3t-query s3cr3t-password,6\n")
    assert synced(tmp_path, "file", url, **options).product("2")["title"] == "*** *** ***"
    (request,) = origin.requests
    assert base64.b64decode(request.headers["authorization"].split()[1]) == b"s3cr3t-user:s3cr3t-password"
    sent = request.headers["x-pass"], request.headers["x-other"], request.params["k"]
    assert sent == ("s3cr3t-header", "s3cr3t-other", "s3cr3t-query")
    assert "s3cr3t" not in stored_text(tmp_path)


def test_a_file_is_read_at_each_run_and_not_before(origin, tmp_path):
    url = origin.add("/feed", lambda request: Reply(f"Who is {request.headers['x-key']}?", 403))
    options = {"header_file": {"X-Key": str(tmp_path / "key")}}
    parse_config({"client": "file", "url": url, "options": options})
    for value in ("first-key", "second-key"):
        (tmp_path / "key").write_text(value)
        with pytest.raises(FetchError, match=r"Who is \*\*\*"):
            synced(tmp_path, "file", url, **options)
        assert origin.requests[-1].headers["x-key"] == value


@pytest.mark.parametrize("client", ["file", "shopify", "woocommerce"])
def test_every_option_for_a_variable_has_its_twin(client, tmp_path):
    (path := tmp_path / "secret").write_text("s3cr3t\n")
    model = client_class(client).Options
    names = [name for name in model.model_fields if name.endswith("_env")]
    groups = {"shopify": ["token", "client_id client_secret refresh_token", "signature signature_input"]}
    for group in groups.get(client, [" ".join(name.removesuffix("_env") for name in names)]):
        by_name = ("header", "query", "path")
        given = {stem: {stem: str(path)} if stem in by_name else str(path) for stem in group.split()}
        options = model(**{f"{stem}_file": value for stem, value in given.items()})
        for stem in given:
            held = getattr(options, f"{stem}_env")
            assert read_secret(held[stem] if isinstance(held, dict) else held) == "s3cr3t"
            names.remove(f"{stem}_env")
    assert not names


def test_a_client_of_another_package_has_twins_too_unless_it_declares_its_own(origin, tmp_path):
    class Options(ClientOptions):
        token_env: str
        log_env: str = "LOG"
        log_file: str = ""

    (tmp_path / "token").write_text("s3cr3t\n")
    options = Options(token_file=str(tmp_path / "token"), log_file="out.log")
    http_get_with_retry(origin.add("/", "ok"), auth=Bearer(options.token_env))
    assert (origin.requests[0].headers["authorization"], options.log_file) == ("Bearer s3cr3t", "out.log")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: None, "cannot be read: No such file"),
        (lambda path: path.mkdir(), "not a plain file"),
        (os.mkfifo, "not a plain file"),
        (lambda path: path.write_text("\n"), "is empty"),
        (lambda path: path.write_text("s3cr3t\nmore"), "line break"),
        (lambda path: path.write_text("s3cr3t", "utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_holds_no_secret_is_named_and_nothing_is_sent(origin, tmp_path, make, message):
    make(tmp_path / "key")
    with pytest.raises(ConfigurationError, match=f"{tmp_path}/key .*{message}") as failure:
        synced(tmp_path, "shopify", origin.url, token_file=str(tmp_path / "key"))
    assert ("s3cr3t" in str(failure.value), origin.requests) == (False, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"user_file": "s3cr3t", "password_env": "P"}, "user_file takes an absolute path"),
        ({"user_file": "/a", "user_env": "U", "password_env": "P"}, "user_env or user_file, not both"),
        ({"query_file": {"k": "/a"}, "query_env": {"k": "K"}}, "k in query_env or in query_file"),
        ({"query_file": {"k": "s3cr3t"}}, "query_file takes an absolute path"),
        ({"user_file": "/a"}, "both user_env and password_env"),
    ],
)
def test_a_mistake_is_refused_before_it_is_stored(options, message):
    with pytest.raises(ConfigurationError, match=message) as refusal:
        parse_config({"client": "file", "url": "https://shop.example/feed", "options": options})
    assert "s3cr3t" not in str(refusal.value)
