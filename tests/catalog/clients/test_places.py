"""The `file` client on a disk and on real SFTP, FTP and S3 servers."""

import bz2
import gzip
import io
import os
import socket
import sys
import threading
import time
from contextlib import nullcontext
from traceback import walk_stack

import boto3
import pytest

from columnar_ingest.catalog.clients.places import base, disk, ftp, reading
from columnar_ingest.errors import CatalogError, ConfigurationError, FetchError, InputError, LimitError
from columnar_ingest.http import AuthError, addresses
from tests.catalog.clients.file_servers import PASSWORD, USER, ftp_server, sftp_server, state_of
from tests.catalog.clients.helpers import extracted, stored_text, synced
from tests.catalog.feeds import mapped_snapshot
from tests.catalog.shop import until
from tests.certificate import certificate_in

FEED = "id,title,price\n1,Mug,5\n2,Jug,6\n"
LOGIN = {"user_env": "FEED_USER", "password_env": "FEED_PASSWORD"}
SERVERS = ["sftp", "ftp", "ftps"]


def on(*kinds):
    return pytest.mark.parametrize("place", kinds, indirect=True)


@pytest.fixture(autouse=True)
def _login(monkeypatch, tmp_path):
    monkeypatch.setenv("FEED_USER", USER)
    monkeypatch.setenv("FEED_PASSWORD", PASSWORD)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def place(request, tmp_path):
    (root := tmp_path / "served").mkdir()
    (root / "feed.csv").write_text(FEED)
    serving = {
        "disk": lambda: nullcontext(state_of(root)),
        "sftp": lambda: sftp_server(root),
        "ftp": lambda: ftp_server(root),
        "ftps": lambda: ftp_server(root, certificate=certificate_in(tmp_path)),
        "ftp without MLSD": lambda: ftp_server(root, lacking=["MLSD"]),
        "oldest ftp": lambda: ftp_server(root, lacking=["MLSD", "SIZE", "MDTM"]),
    }
    with serving[request.param]() as server:
        url, own = (root, {}) if request.param == "disk" else (server.url, LOGIN | server.options)

        def fetch(path="feed.csv", url=url, **options):
            return extracted(tmp_path / "store", "file", f"{url}/{path}", **({"settle": 0} | own | options))

        server.fetch, server.sync = fetch, lambda *path, **options: mapped_snapshot(*fetch(*path, **options))
        yield server


@on(*SERVERS, "oldest ftp")
def test_a_feed_is_read_whole_and_its_password_is_stored_nowhere(place, tmp_path):
    (place.root / "für Sie #1.csv").write_text(f"{FEED}3,{PASSWORD},7\n")
    result = place.sync("für%20Sie #1.csv")
    assert (result.ids, result.verdict, result.product("3")["title"]) == (["1", "2", "3"], "complete", "***")
    assert PASSWORD not in stored_text(tmp_path / "store")


@on("disk", *SERVERS)
def test_any_bytes_pass_untouched(place):
    body = b"PK\x03\x04\r\n" + bytes(range(256)) * 20_000
    (place.root / "feed.zip").write_bytes(body)
    assert place.fetch("feed.zip")[0].feeds[0].body == body


@pytest.mark.parametrize("body", [b"PK\x03\x04{[\r\n\xff<!-- x -->", bz2.compress(FEED.encode())])
def test_an_archive_passes_untouched_over_http(origin, tmp_path, body):
    assert extracted(tmp_path, "file", origin.add("/feed", body))[0].feeds[0].body == body


@on("disk", *SERVERS, "ftp without MLSD")
def test_a_wildcard_takes_the_newest_finished_file(place):
    names = ["a/feed-9.csv", "b/feed-2.csv", "b/feed-1.csv", "b/feed-3.csv.part", "b/.feed-4.csv", "b/other"]
    for age, name in enumerate(names):
        (file := place.root / name).parent.mkdir(exist_ok=True)
        file.write_text(f"id,title,price\n{name},Mug,5\n")
        os.utime(file, (1e9 + age * 60,) * 2)
    (place.root / "b/feed-folder.csv").mkdir()
    for pattern in ("b/feed-*", "b/*.csv", "b/feed-?.csv", "*/feed-[0-9].csv"):
        snapshot, config = place.fetch(pattern)
        assert mapped_snapshot(snapshot, config).ids == ["b/feed-1.csv"]
    assert "b/feed-1.csv, the newest of 3" in snapshot.notes[0]
    assert place.sync("*.csv").ids == ["1", "2"]
    with pytest.raises(InputError, match="No file fits"):
        place.fetch("b/*.xml")


@on("disk", "sftp", "ftp")
def test_a_file_with_brackets_in_its_name_is_found_and_so_is_a_link(place):
    (place.root / "feed [1].csv").write_text(FEED)
    (place.root / "latest.csv").symlink_to("feed.csv")
    assert place.sync("feed [1].csv").ids == place.sync("lat*.csv").ids == ["1", "2"]


@on("sftp", "ftp")
def test_a_folder_past_the_limit_is_refused(place, monkeypatch):
    monkeypatch.setattr(base, "MAX_ENTRIES", 0)
    with pytest.raises(LimitError, match="entries"):
        place.fetch("*.csv")


@on(*SERVERS, "oldest ftp")
def test_what_cannot_be_read_is_named_and_not_tried_again(place):
    (place.root / "folder").mkdir()
    for path in ("none.csv", "folder", "none/*.csv"):
        with pytest.raises(InputError, match=r"cannot be read: .*(No such file|not a file|550)"):
            place.fetch(path)
    with pytest.raises(LimitError, match="max_bytes"):
        place.fetch(settings={"max_bytes": 10})
    assert len(place.logins) == 4


@on(*SERVERS)
def test_a_wrong_password_is_sent_once_and_not_shown(place, monkeypatch):
    monkeypatch.setenv("FEED_PASSWORD", "wr0ng-w0rd")
    with pytest.raises(AuthError, match="refused the login") as failure:
        place.fetch()
    assert ("wr0ng" in str(failure.value), set(place.logins)) == (False, {"wr0ng-w0rd"})


def append(place):
    with (place.root / "feed.csv").open("a") as file:
        file.write("3,Pot,7\n")


def rewrite(place):
    file = place.root / "feed.csv"
    modified = file.stat().st_mtime
    file.write_text(file.read_text().swapcase())
    os.utime(file, (modified + 5,) * 2)


def shorten(place):
    os.truncate(file := place.root / "feed.csv", file.stat().st_size - 8)


@on("disk", *SERVERS, "oldest ftp")
@pytest.mark.parametrize("change", [append, rewrite, shorten])
def test_a_file_that_changes_while_it_is_read_is_never_stored(place, change, tmp_path, monkeypatch):
    (place.root / "feed.csv").write_text(FEED * 3)
    place.on_open, read = lambda: change(place), disk._Disk.read
    monkeypatch.setattr(disk._Disk, "read", lambda *given: place.on_open() or read(*given))
    with pytest.raises(InputError, match=r"written to while it was read.*2 attempts"):
        place.fetch()
    assert not list(tmp_path.rglob("*.parquet"))


@on("disk", "sftp", "ftp")
def test_an_upload_that_is_slower_than_the_read_is_waited_for(place, monkeypatch):
    rows = ["3,Pot,7\n", "4,Cup,8\n"]

    def meanwhile(seconds, cancel):
        with (place.root / "feed.csv").open("a") as file:
            file.write(rows.pop(0) if rows and seconds else "")
        os.utime(place.root / "feed.csv", (now, now))

    now = time.time()
    meanwhile(0, None)
    monkeypatch.setattr(reading, "sleep", meanwhile)
    assert place.sync(settle=600, attempts=3).ids == ["1", "2", "3", "4"]


@on("ftp")
def test_a_transfer_that_ends_early_and_is_called_done_is_made_again(place):
    stumps = [io.BytesIO(FEED[:23].encode()) for _ in range(3)]
    for stump in stumps:
        stump.name = "feed.csv"
    place.on_open = lambda: stumps and stumps.pop()
    with pytest.raises(FetchError, match="Only 23 of its 31 bytes"):
        place.fetch()
    assert place.sync().ids == ["1", "2"]


@on(*SERVERS)
def test_a_server_that_falls_silent_is_left_at_the_deadline_or_when_cancelled(place):
    released, cancel = threading.Event(), threading.Event()

    def is_reading():
        return any(f.f_code.co_name == "_attempt" for top in sys._current_frames().values() for f, _ in walk_stack(top))

    try:
        place.on_open = lambda: (cancel.set(), released.wait(), None)[-1]
        with pytest.raises(CatalogError, match="cancelled"):
            place.fetch(cancel=cancel)
        with pytest.raises(FetchError, match=r"timeout of 0.2 s.*2 attempts"):
            place.fetch(timeout=0.2)
        until(lambda: not is_reading())
    finally:
        released.set()


@pytest.mark.parametrize("scheme", SERVERS)
def test_a_port_where_nothing_listens_is_tried_again(tmp_path, scheme):
    with socket.socket() as bound, pytest.raises(FetchError, match=r"refused.*2 attempts"):  # noqa: PT012
        bound.bind(("127.0.0.1", 0))
        extracted(tmp_path, "file", f"{scheme}://127.0.0.1:{bound.getsockname()[1]}/feed", **LOGIN)


@on("sftp")
def test_an_unknown_or_changed_host_key_is_refused_with_its_fingerprint_before_the_login(place, tmp_path):
    strangers = place.users_key.export_public_key().decode()
    (hosts := tmp_path / "hosts").write_text(f"[127.0.0.1]:{place.port} {strangers}")
    for options, said in [
        ({"host_key": None}, "is unknown"),
        ({"host_key": place.users_key.get_fingerprint()}, "not the one in options.host_key"),
        ({"host_key": strangers}, "not the one in options.host_key"),
        ({"host_key": None, "known_hosts": str(hosts)}, f"not the one in {hosts}"),
    ]:
        with pytest.raises(ConfigurationError, match=said) as refusal:
            place.fetch(**options)
        assert place.key.get_fingerprint() in str(refusal.value)
    assert not place.logins


@on("sftp")
def test_any_of_a_servers_keys_may_be_known_in_any_way(place, tmp_path):
    (tmp_path / ".ssh").mkdir()
    for key in (place.key, place.other_key):
        line = f"[127.0.0.1]:{place.port} {key.export_public_key().decode()}"
        (tmp_path / ".ssh/known_hosts").write_text(f"# mine\ndamaged\n{line}")
        scanned = f"# 127.0.0.1 SSH-2.0\n127.0.0.1 {place.key.export_public_key().decode()}{line}"
        listed = f"256 {key.get_fingerprint()} root@files (ED25519)\n"
        for given in (None, line, line.partition(" ")[2], key.get_fingerprint(), scanned, listed):
            assert place.sync(host_key=given).ids == ["1", "2"]
    (tmp_path / ".ssh/known_hosts").write_text(f"{line}@revoked {line}")
    with pytest.raises(ConfigurationError, match="revoked"):
        place.fetch(host_key=None)


@on("sftp")
def test_a_private_key_logs_in_from_a_file_or_a_variable(place, tmp_path, monkeypatch):
    (file := tmp_path / "id").write_bytes(place.users_key.export_private_key("pkcs8-pem", PASSWORD))
    monkeypatch.setenv("KEY", place.users_key.export_private_key().decode())
    assert place.sync(password_env=None, private_key_file=str(file), passphrase_env="FEED_PASSWORD").ids == ["1", "2"]
    named = place.url.replace("//", f"//{USER}@")
    assert place.sync("~/feed.csv", url=named, user_env=None, password_env=None, private_key_env="KEY").ids == [
        "1",
        "2",
    ]
    with pytest.raises(ConfigurationError, match="passphrase_env"):
        place.fetch(password_env=None, private_key_file=str(file))


def test_without_the_extra_sftp_names_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "asyncssh", None)
    with pytest.raises(ConfigurationError, match=r"pip install 'columnar-ingest\[sftp\]'"):
        extracted(tmp_path, "file", "sftp://127.0.0.1:9/feed", **LOGIN)


@on("ftps")
def test_a_certificate_must_be_trusted_and_be_the_hosts_own(place):
    for options in ({"ca_bundle": None}, {"url": place.url.replace("127.0.0.1", "localhost")}):
        with pytest.raises(ConfigurationError, match="certificate is not trusted"):
            place.fetch(**options)
    with pytest.raises(AuthError, match="Use ftps://"):
        place.fetch(url=place.url.replace("ftps", "ftp"), ca_bundle=None)
    assert not place.logins


@on("ftps")
def test_on_its_own_port_tls_begins_at_once(place, monkeypatch):
    def handle(connection, greet=place.handler.handle):
        connection.secure_connection(connection.ssl_context)
        connection.handle_ssl_established = lambda: greet(connection)

    monkeypatch.setattr(place.handler, "handle", handle)
    assert place.sync(timeout=30, implicit_tls=True).ids == ["1", "2"]
    with monkeypatch.context() as patch, pytest.raises(FetchError, match=r"options\.implicit_tls"):  # noqa: PT012
        patch.setattr(ftp, "_GREETING", 0.05)
        place.fetch()
    monkeypatch.setattr(ftp, "_IMPLICIT_TLS_PORT", place.port)
    assert place.sync(timeout=30).ids == ["1", "2"]


@on("ftp")
def test_ftps_never_falls_back_to_plain_text_and_ftp_may_be_anonymous(place):
    with pytest.raises(ConfigurationError, match="offers no TLS"):
        place.fetch(url=place.url.replace("ftp", "ftps"))
    assert not place.logins
    assert place.sync(user_env=None, password_env=None).ids == ["1", "2"]


@on("ftp")
def test_a_server_that_confirms_a_transfer_only_once_we_hang_up_is_not_kept_waiting(place, monkeypatch):
    class Lingering(place.handler.dtp_handler):
        """As ProFTPD does."""

        def handle_close(self):
            self.socket.shutdown(socket.SHUT_WR)
            self.socket.settimeout(30)
            self.socket.recv(1)
            super().handle_close()

    monkeypatch.setattr(place.handler, "dtp_handler", Lingering)
    assert place.sync("*.csv", timeout=20, attempts=1).ids == ["1", "2"]


@on("ftp")
def test_no_newest_file_is_chosen_from_a_listing_that_the_server_cut(place, monkeypatch):
    def respond(connection, reply, respond=place.handler.respond, **more):
        respond(connection, "226 Output truncated to 10000 matches" if reply.startswith("226") else reply, **more)

    monkeypatch.setattr(place.handler, "respond", respond)
    with pytest.raises(LimitError, match="only a part of the folder"):
        place.fetch("*.csv")


@on("sftp")
def test_usual_mix_ups_with_sftp_are_named(place):
    with pytest.raises(ConfigurationError, match="Use sftp://"):
        place.fetch(url=place.url.replace("sftp", "ftp"), host_key=None, timeout=20)
    with pytest.raises(ConfigurationError, match="starts with SHA256:"):
        place.fetch(host_key="MD5:" + ":".join(["aa"] * 16))
    with pytest.raises(InputError, match="begin it with /~/"):
        place.fetch("out/feed.csv")


@on("disk", *SERVERS)
def test_with_public_urls_only_no_path_is_read_and_no_private_server_dialled(place, monkeypatch):
    monkeypatch.setenv("COLUMNAR_INGEST_PUBLIC_URLS_ONLY", "true")
    with pytest.raises((ConfigurationError, FetchError), match=r"(local path|loopback).*PUBLIC_URLS_ONLY"):
        place.fetch()
    assert not place.logins


@on("ftp")
def test_the_data_connection_is_checked_too_and_never_goes_where_the_server_says(place, monkeypatch):
    monkeypatch.setenv("COLUMNAR_INGEST_PUBLIC_URLS_ONLY", "true")
    asked, told = [], ftp._Connection.makepasv
    monkeypatch.setattr(ftp._Connection, "makepasv", lambda connection: (None, told(connection)[1]))
    monkeypatch.setattr(addresses, "is_public", lambda address: asked.append(address) or len(asked) != 4)
    assert (place.sync().ids, asked) == (["1", "2"], ["127.0.0.1"] * 2)
    with pytest.raises(FetchError, match="PUBLIC_URLS_ONLY"):
        place.fetch()


@pytest.fixture
def bucket(s3_store):
    name, client = s3_store.split("/")[2], boto3.Session().client("s3")

    def put(key, body=FEED, **more):
        client.put_object(Bucket=name, Key=key, Body=body, **more)
        return f"s3://{name}/{key}"

    return put


def test_an_object_is_read_and_not_again_until_it_changes(bucket, s3_gateway, tmp_path):
    url, methods = bucket("in/feed 100%+.csv"), []
    s3_gateway.hook = lambda request: methods.append(request.command)
    assert synced(tmp_path, "file", url).ids == synced(tmp_path, "file", url).ids == ["1", "2"]
    assert methods.count("GET") == 1
    bucket("in/feed 100%+.csv", gzip.compress(FEED.replace("5", "9").encode()), ContentEncoding="gzip")
    assert synced(tmp_path, "file", url).prices["1"] == "9"


def test_a_wildcard_takes_the_newest_object(bucket, tmp_path):
    bucket("in/a/feed-9.csv", "id,title,price\nold,Mug,5\n")
    threading.Event().wait(1.1)
    url = bucket("in/a/feed-1.csv")
    bucket("in/a/feed-2.csv.tmp", "")
    bucket("in/a/feed-3/inner.csv", "")
    for pattern in ("a/feed-*", "*/*.csv"):
        assert synced(tmp_path, "file", url.replace("a/feed-1.csv", pattern)).ids == ["1", "2"]


def test_a_flows_own_key_and_endpoint_are_used(bucket, s3_gateway, tmp_path, monkeypatch):
    signed = []
    s3_gateway.hook = lambda request: signed.append(request.headers["authorization"])
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    url = bucket("feed.csv")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    assert synced(tmp_path, "file", url, **LOGIN, endpoint_url=s3_gateway.url, region="eu-west-1").ids == ["1", "2"]
    assert all(f"Credential={USER}/" in header and "/eu-west-1/" in header for header in signed)


def test_a_public_object_needs_no_credentials(bucket, tmp_path, monkeypatch):
    public, private = bucket("feed.csv", ACL="public-read"), bucket("private.csv")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert synced(tmp_path, "file", public).ids == ["1", "2"]
    with pytest.raises(AuthError, match="has no AWS credentials"):
        extracted(tmp_path, "file", private)
    with pytest.raises(ConfigurationError, match="no bucket's name"):
        extracted(tmp_path, "file", "s3://my bucket/feed.csv")


@pytest.mark.parametrize("fault", ["cut", "cut, no length", "stall", (503, {"content-length": "0"})])
def test_a_bad_download_of_an_object_is_made_again_and_never_stored(bucket, s3_gateway, tmp_path, fault):
    url, faults = bucket("feed.csv"), [fault] * 3
    s3_gateway.hook = lambda request: faults.pop() if request.command == "GET" and faults else None
    timeout = 5 if fault == "stall" else 120
    if fault == "stall":
        del faults[1:]
    else:
        with pytest.raises(FetchError, match="2 attempts"):
            extracted(tmp_path, "file", url)
    assert (synced(tmp_path, "file", url, timeout=timeout).ids, faults) == (["1", "2"], [])


def test_an_object_that_is_missing_large_or_forbidden_is_named(bucket, s3_gateway, tmp_path):
    url = bucket("feed.csv")
    with pytest.raises(InputError, match="No such bucket or object"):
        extracted(tmp_path, "file", url + "x")
    with pytest.raises(LimitError, match="max_bytes"):
        extracted(tmp_path, "file", url, settings={"max_bytes": 10})
    s3_gateway.hook = lambda request: (403, {"content-length": "0"})
    with pytest.raises(AuthError, match="may read the object"):
        extracted(tmp_path, "file", url)


def test_with_public_urls_only_s3s_address_is_checked_and_the_machines_key_is_not_lent(
    bucket, s3_gateway, tmp_path, monkeypatch
):
    url, signed = bucket("feed.csv"), []
    s3_gateway.hook = lambda request: signed.append(request.headers["authorization"])
    monkeypatch.setenv("COLUMNAR_INGEST_PUBLIC_URLS_ONLY", "true")
    with pytest.raises(FetchError, match="loopback"):
        extracted(tmp_path, "file", url)
    assert not signed
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "127.0.0.1")
    with pytest.raises(AuthError, match="own credentials are not used"):
        extracted(tmp_path, "file", url)
    assert signed == [None]
