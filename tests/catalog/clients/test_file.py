import base64
import bz2
import gzip
import threading
import zipfile

import pytest

from columnar_ingest.errors import CatalogError, ConfigurationError, FetchError, InputError, LimitError
from columnar_ingest.http.redaction import scrub_body
from columnar_ingest.raw.snapshots import reopen
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Reply, faults
from tests.catalog.clients.helpers import KEY, extracted, stored_text, synced
from tests.catalog.feeds import item, mapped, mapped_snapshot, rss
from tests.catalog.packing import workbook, zipped

FEED = "id,title,price\n1,Mug,5\n2,Jug,6\n"


def test_a_gzipped_feed_is_downloaded_whatever_its_name(origin, tmp_path):
    assert synced(tmp_path, "file", origin.add("/feed.xml", gzip.compress(FEED.encode()))).prices == {
        "1": "5",
        "2": "6",
    }


@pytest.mark.parametrize(("header", "condition"), [("ETag", "if-none-match"), ("Last-Modified", "if-modified-since")])
def test_a_feed_that_is_not_modified_is_mapped_from_the_store(origin, tmp_path, header, condition):
    def answer(request):
        return Reply(status=304) if request.headers.get(condition) == "v1" else Reply(FEED, headers={header: "v1"})

    url = origin.add("/feed", answer)
    (first, _), (second, config) = extracted(tmp_path, "file", url), extracted(tmp_path, "file", url)
    assert (second.reused, second.id, mapped_snapshot(second, config).ids) == (True, first.id, ["1", "2"])
    assert second.started_at > first.started_at
    extracted(tmp_path, "file", origin.add("/other", answer))
    assert [request.headers.get(condition) for request in origin.requests] == [None, "v1", None]


@pytest.mark.parametrize(
    "fault", [faults.cut_length(), faults.cut_gzip(), faults.bot_wall(), faults.empty(), faults.answer(FEED[:23], 206)]
)
def test_a_bad_answer_is_asked_for_again_and_never_stored(origin, tmp_path, fault):
    url = origin.add("/feed", FEED)
    origin.inject(fault, times=3)
    with pytest.raises(FetchError):
        synced(tmp_path, "file", url)
    assert not list(tmp_path.rglob("*.parquet"))
    assert synced(tmp_path, "file", url).ids == ["1", "2"]


def test_xml_that_the_origin_itself_has_cut_loads_what_is_whole(origin, tmp_path):
    result = synced(tmp_path, "file", origin.add("/feed", rss(item(1), item(2))[:-40]))
    assert (result.ids, result.verdict) == (["1"], "short")


def test_credentials_come_from_the_environment_and_are_not_stored(origin, tmp_path, monkeypatch):
    options = {"user_env": "A", "password_env": "B", "header_env": {"X-Pass": "C"}, "query_env": {"k": "D"}}
    url = origin.add("/feed", FEED) + "?lang=de"
    with pytest.raises(ConfigurationError, match="is not set"):
        synced(tmp_path, "file", url, **options)
    for name in "ABCD":
        monkeypatch.setenv(name, f"s3cr3t-{name}")
    synced(tmp_path, "file", url, **options)
    (request,) = origin.requests
    assert base64.b64decode(request.headers["authorization"].split()[1]) == b"s3cr3t-A:s3cr3t-B"
    assert (request.headers["x-pass"], request.params) == ("s3cr3t-C", {"lang": "de", "k": "s3cr3t-D"})
    assert "s3cr3t" not in stored_text(tmp_path)


def test_a_key_in_the_path_is_sent_and_neither_stored_nor_shown(origin, tmp_path, monkeypatch):
    origin.add("/feeds/s3cr3t-0123/all.csv", FEED)
    url = f"{origin.url}/feeds/{{key}}/all.csv?lang=de"
    (tmp_path / "key").write_text("s3cr3t-0123\n")
    assert synced(tmp_path, "file", url, path_file={"key": str(tmp_path / "key")}).ids == ["1", "2"]
    assert origin.requests[0].params == {"lang": "de"}
    assert "s3cr3t" not in stored_text(tmp_path)

    monkeypatch.setenv("KEY", "s3cr3t ?#revoked")
    with pytest.raises(FetchError, match=r"/feeds/\*\*\*/all.csv\?lang=de.*404") as caught:
        synced(tmp_path, "file", url, path_env={"key": "KEY"})
    assert "s3cr3t" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("https://shop.example/feed?k={key}", "Write {key} in the path"),
        ("https://{key}.example/feed", "Write {key} in the path"),
        ("s3://bucket/{key}", "path_env is for http"),
    ],
)
def test_a_key_with_no_place_in_the_path_is_refused(tmp_path, url, cause):
    with pytest.raises(ConfigurationError, match=cause):
        synced(tmp_path, "file", url, path_env={"key": "KEY"})


def test_a_hanging_download_ends_when_cancelled(origin, tmp_path):
    cancel = threading.Event()
    url = origin.add("/feed", lambda _: (cancel.set(), Reply(FEED, delay=600))[1])
    with pytest.raises(CatalogError, match="cancelled"):
        extracted(tmp_path, "file", url, cancel=cancel)


def test_a_path_that_cannot_be_read_is_named(tmp_path):
    (tmp_path / "big").write_text(FEED)
    for name, error, message in (
        ("no", InputError, "No such file"),
        ("", InputError, "not a file"),
        ("big", LimitError, "max_bytes"),
    ):
        with pytest.raises(error, match=message):
            extracted(tmp_path / "store", "file", tmp_path / name, settings={"max_bytes": 10})


def test_json_with_a_caches_comment_is_whole_and_is_stored_as_it_came(origin, tmp_path):
    body = b'[{"id": 1, "type": "simple", "name": "Mug", "regular_price": "5"}]\n<!-- cached -->'
    snapshot, config = extracted(tmp_path, "file", origin.add("/feed", body))
    assert (snapshot.feeds[0].body, mapped_snapshot(snapshot, config).verdict) == (body, "complete")


PACKINGS = {
    "plain": str.encode,
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "two members": lambda text: gzip.compress(text[:40].encode()) + gzip.compress(text[40:].encode()),
    "cut gzip": lambda text: gzip.compress(text.encode())[:-4],
    "bzip2": lambda text: bz2.compress(text.encode()),
    "cut bzip2": lambda text: bz2.compress(text.encode()) + bz2.compress(b"4,Pan,8,")[:20],
    "bzip2 and an error": lambda text: bz2.compress(text.encode()) + b"Internal Server Error",
    "zip": lambda text: zipped({"feed.csv": text, "README": text}),
    "stored zip": lambda text: zipped({"feed.csv": text}, zipfile.ZIP_STORED),
    "zip and an error": lambda text: zipped({"feed.csv": text}) + b"Internal Server Error",
    "gzip twice": lambda text: gzip.compress(gzip.compress(text.encode())),
    "workbook": lambda text: workbook([line.split(",") for line in text.splitlines()]),
    "workbook in zip in gzip": lambda text: gzip.compress(zipped({"a.xlsx": PACKINGS["workbook"](text)})),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_credential_that_the_feed_echoes_is_masked_in_products_rejects_and_raw(
    origin, tmp_path, monkeypatch, packing
):
    monkeypatch.setenv("KEY", "s3cr3t-0123456789")
    feed = "id,title,price,link\n1,Mug,5,/m?k=s3cr3t-0123456789\n2,Jug,s3cr3t-0123456789,\n3,Pot,7,\n"
    body = PACKINGS[packing](feed)
    live, config = extracted(tmp_path, "file", origin.add("/feed", body), query_env={"k": "KEY"})
    result = mapped_snapshot(live, config)
    assert (result.ids, result.verdict) == (mapped(body).ids, mapped(body).verdict)
    assert (result.product("1")["url"], result.rejects["text"].item()) == ("/m?k=***", "***")
    assert mapped_snapshot(reopen(Partitions(tmp_path), KEY), config).content() == result.content()


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_packed_feed_that_echoes_nothing_is_stored_as_it_came(origin, tmp_path, monkeypatch, packing):
    monkeypatch.setenv("KEY", "s3cr3t-0123456789")
    body = PACKINGS[packing](FEED)
    extracted(tmp_path, "file", origin.add("/feed", body), query_env={"k": "KEY"})
    assert reopen(Partitions(tmp_path), KEY).feeds[0].body == body


def test_a_damaged_bzip2_stays_damaged_when_it_is_masked(origin, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "s3cr3t-0123456789")
    body = bz2.compress(b"id,title,price\n1,s3cr3t-0123456789,5\n") + bytes(range(1, 9))
    _, config = extracted(tmp_path, "file", origin.add("/feed", body), query_env={"k": "KEY"})
    stored = reopen(Partitions(tmp_path), KEY)
    assert bz2.decompress(stored.feeds[0].body).endswith(b"1,***,5\n")
    with pytest.raises(InputError, match="damaged"):
        mapped_snapshot(stored, config)


def test_a_damaged_gzip_stays_damaged_when_it_is_masked():
    damaged = gzip.compress(b"k=s3cr3t-key\n" * 9999, compresslevel=0)[:-8] + bytes(8)
    with pytest.raises(InputError, match="damaged"):
        mapped(scrub_body(damaged, ["s3cr3t-key"]))


RECORDS = [f'{{"id": {id}, "type": "simple", "name": "Mug", "regular_price": "5"}}' for id in (1, 2, 3)]
JSON_STARTS = ["[" + ",".join(RECORDS) + ",", "\n".join(RECORDS) + "\n", "[" + ",\n".join(RECORDS) + ', {"name": "Ju']


@pytest.mark.parametrize("start", JSON_STARTS)
@pytest.mark.parametrize(
    "error",
    ["Internal Server Error", "<h1>502 Bad Gateway</h1>\n", "\nVerbindung getrennt\n", " Killed"],
)
def test_json_that_ends_in_its_servers_error_loads_as_it_does_from_a_disk(origin, tmp_path, start, error):
    (tmp_path / "feed").write_text(start + error)
    local, served = (synced(tmp_path, "file", url) for url in (tmp_path / "feed", origin.add("/feed", start + error)))
    assert (served.verdict, served.ids[:2], served.content()) == ("short", ["1", "2"], local.content())
    assert len(origin.requests) == 2


@pytest.mark.parametrize("start", [*JSON_STARTS[:2], JSON_STARTS[0] + '{"name":'])
def test_json_that_ends_in_an_error_object_is_short(origin, tmp_path, start):
    result = synced(
        tmp_path, "file", origin.add("/feed", start + '{"code": "internal_error", "data": {"status": 500}}')
    )
    assert (result.verdict, result.ids) == ("short", ["1", "2", "3"])


@pytest.mark.parametrize("body", [JSON_STARTS[0], JSON_STARTS[1] + '{"id": 4, "na', JSON_STARTS[2]])
def test_json_that_is_only_cut_off_is_never_stored(origin, tmp_path, body):
    with pytest.raises(FetchError, match="cut off"):
        synced(tmp_path, "file", origin.add("/feed", body))


def test_a_path_notes_the_login_and_the_headers_that_it_does_not_use(tmp_path):
    (tmp_path / "feed").write_text(FEED)
    options = {"headers": {"Accept": "text/csv"}, "user_env": "SHOP_USER", "password_file": "/run/secrets/shop"}
    snapshot, _ = extracted(tmp_path / "store", "file", tmp_path / "feed", **options)
    assert [note.partition(": ")[2] for note in snapshot.notes] == ["headers, user_env, password_file."]
    assert not extracted(tmp_path / "other", "file", tmp_path / "feed")[0].notes
