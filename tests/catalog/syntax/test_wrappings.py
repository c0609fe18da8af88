import bz2
import gzip
import random
import struct
import zipfile
from dataclasses import replace

import pytest

from columnar_ingest.errors import InputError, LimitError
from tests.catalog.feeds import config_of, item, mapped, mapped_snapshot, rss, shopify_product, snapshot_of
from tests.catalog.packing import workbook, zipped

CSV = b"id,title,price\n1,Mug,5 EUR\n2,Tee,7 EUR\n"
OTHER = b"id,title,price\n9,Cap,3 EUR\n"
BOOK = workbook([line.split(",") for line in CSV.decode().splitlines()])
WRAPPINGS = {
    "bzip2": bz2.compress,
    "two streams": lambda body: bz2.compress(body[:20]) + bz2.compress(body[20:]),
    **{f"zip {method}": lambda body, method=method: zipped({"a/feed": body}, method) for method in (0, 8, 12, 14)},
    "gzip in zip": lambda body: zipped({"feed.gz": gzip.compress(body)}),
    "zip in gzip": lambda body: gzip.compress(zipped({"feed": body})),
    "zip in zip": lambda body: zipped({"inner.zip": zipped({"feed": body})}, zipfile.ZIP_STORED),
}


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_a_wrapped_feed_gives_what_the_bare_one_does(wrap):
    for body in (CSV, BOOK, rss(item(1)).encode(), snapshot_of([shopify_product(1)]).feeds[0].body):
        assert mapped(wrap(body)).content() == mapped(body).content()


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_a_cut_archive_is_never_complete(wrap):
    whole = wrap(BOOK)
    for end in {*range(10, len(whole), 97), *range(len(whole) - 90, len(whole))}:
        try:
            result = mapped(whole[:end])
            said = result.reasons if result.verdict == "short" else ""
        except InputError as error:
            said = str(error)
        assert "cut off" in said, end


def test_a_cut_bzip2_file_gives_its_whole_blocks_and_is_short():
    ids = random.Random(1).sample(range(10**9), 12_000)
    packed = bz2.compress(b"id,title,price\n" + b"".join(b"%d,Mug,5\n" % id for id in ids), 1)
    result = mapped(packed[:-2000])
    assert (result.verdict, set(result.prices.values())) == ("short", {"5"})
    assert 0 < len(result.ids) < len(ids)


def test_damage_is_not_taken_for_the_end():
    second = bz2.compress(b"3,Cap,1 EUR\n")
    with pytest.raises(InputError, match="bzip2 file is damaged"):
        mapped(bz2.compress(CSV) + second[:5] + b"\x01\x02" + second[7:])
    with pytest.raises(InputError, match="damaged: Bad CRC"):
        mapped(zipped({"a.csv": CSV}, zipfile.ZIP_STORED).replace(b"7 EUR", b"8 EUR"))


def test_what_comes_along_in_an_archive_is_no_candidate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["__MACOSX/._feed.csv", ".DS_Store", "README.txt", "docs/", "img/1.JPG", "~$feed.xlsx", "terms.pdf"]
    assert mapped(zipped({**dict.fromkeys(names, b"x"), "../feed.csv": CSV})).ids == ["1", "2"]
    assert not [*tmp_path.iterdir(), *tmp_path.parent.glob("*.csv")]
    with pytest.raises(InputError, match=r"no feed.*'README.txt'"):
        mapped(zipped(dict.fromkeys(names, b"x")))


def test_several_candidates_are_listed_and_one_is_named():
    archive = zipped({"out/de-2026-01.csv": CSV, "out/fr.csv": OTHER, "logo.png": b"x"})
    with pytest.raises(InputError, match=r"2 files.*'out/de-2026-01.csv', 'out/fr.csv'\. .*`member`"):
        mapped(archive)
    for member, ids in {"out/fr.csv": ["9"], "FR.csv": ["9"], "de-*.csv": ["1", "2"]}.items():
        assert mapped(archive, member=member).ids == ids
    for member in ("all.zip/fr.csv", "fr.csv"):
        assert mapped(zipped({"all.zip": archive}), member=member).ids == ["9"]
    with pytest.raises(InputError, match=r"no `member` 'it.csv'.*'out/fr.csv'"):
        mapped(archive, member="it.csv")


def with_field(archive, offset, layout, value):
    """With a field of the directory's first entry changed."""
    changed = bytearray(archive)
    struct.pack_into(layout, changed, archive.index(b"PK\x01\x02") + offset, value)
    return bytes(changed)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (with_field(zipped({"a.csv": CSV}), 8, "<H", 1), "'a.csv' is encrypted"),
        (with_field(zipped({"a.csv": CSV}), 10, "<H", 9), "method that is not read"),
        (with_field(zipped({"a.csv": CSV}), 24, "<I", 27), "damaged"),
        (b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "encrypted"),
        (zipped({}), "no feed"),
        (zipped({"a.csv": b""}), "is empty"),
        (zipped({"content.xml": b"<a/>", "META-INF/manifest.xml": b"<a/>"}), r"\.ods"),
        (gzip.compress(b"a.csv".ljust(257, b"\0") + b"ustar\x0000" + CSV), "tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_archive_that_cannot_be_read_says_why(body, message):
    with pytest.raises(InputError, match=message):
        mapped(body)


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_the_limits_hold_inside_every_wrapping(wrap):
    with pytest.raises(LimitError, match="`max_bytes`"):
        mapped(wrap(CSV + b"\n" * 9000), max_bytes=5000)
    with pytest.raises(LimitError, match="`max_records`"):
        mapped(wrap(CSV), max_records=1)


def test_inflation_is_counted_over_all_layers_and_whatever_size_is_claimed():
    noise = random.Random(1).randbytes(2**13)
    inner = gzip.compress(noise + b" " * 2**20) * 40
    with pytest.raises(LimitError, match="`max_inflation`"):
        mapped(zipped({"a.gz": inner}))
    with pytest.raises(LimitError, match="`max_bytes`"):
        mapped(with_field(zipped({"a.csv": b" " * 2**22}), 24, "<I", 10), max_bytes=2**20)
    with pytest.raises(LimitError, match="packed more than"):
        mapped(gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(CSV))))))


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
def test_an_echoed_credential_does_not_reach_the_tables(wrap):
    rows = [["id", "title", "price"], ["1", "Mug s3cr3t&-key", "5"]]
    for body in (workbook(rows), "\n".join(map(",".join, rows)).encode()):
        snapshot = snapshot_of(wrap(body))
        snapshot = replace(snapshot, feeds=[replace(snapshot.feeds[0], secrets=frozenset({"s3cr3t&-key"}))])
        assert mapped_snapshot(snapshot, config_of()).product("1")["title"] == "Mug ***"


@pytest.mark.parametrize(
    ("body", "settings", "unused"),
    [
        (CSV, {"member": "a.csv", "sheet": "A", "records": "items"}, ["member", "sheet", "records"]),
        (gzip.compress(CSV), {"member": "a.csv"}, ["member"]),
        (BOOK, {"member": "a.csv", "records": "items"}, ["member", "records"]),
        (zipped({"a.csv": CSV}), {"member": "a.csv", "sheet": "A"}, ["sheet"]),
        (rss(item(1), item(2)), {"records": "item", "sheet": "A"}, ["sheet"]),
    ],
    ids=["table", "gzip", "workbook", "zip", "xml"],
)
def test_a_setting_that_has_nothing_to_pick_gets_a_note(body, settings, unused):
    result = mapped(body, **settings)
    assert (result.ids, [name for name in settings if f"`{name}`" in result.notes]) == (["1", "2"], unused)
