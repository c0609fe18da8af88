"""The kernel at its edges, with answers that are written out."""

import ctypes
import mmap
import time
from array import array
from concurrent.futures import ThreadPoolExecutor

import pytest

from columnar_ingest.errors import DeclarationError
from columnar_ingest.reader import document, kernel, plan
from columnar_ingest.reader.columns import ColumnReader, Wanted
from columnar_ingest.reader.document import read_document, read_lines
from columnar_ingest.reader.flaws import Fault
from columnar_ingest.reader.kernel import Flaw, Mode, Oddity, Texts
from tests.reader import fuzz, generate, sanitizers
from tests.reader.compare import check_columns, check_document, check_lines, check_path, reading

pytestmark = pytest.mark.usefixtures("both_paths")


def columns(bodies, records, **paths):
    return ColumnReader(records, {name: Wanted.parse(path) for name, path in paths.items()})(Texts.of(bodies))


@pytest.mark.parametrize("portable", [False, True])
def test_the_path_that_a_test_asks_for_reaches_the_kernel(portable):
    with reading(portable=portable):
        assert document._plan(Mode.VALUES, "$").portable == plan.PORTABLE == portable


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("dealer.number", "7"),
        ("images[0]", "a"),
        ("images[-1]", "c"),
        ("images[-4]", None),
        ("prices[type=list].amount", "19.90"),
        ("options[*].code", ["X", None]),
        ("offers.*.price", ["1e3", "2"]),
        ("offers.{dealer.number}.price", "2"),
        ('["key.with.dots"]', "true"),
        ("$envelope.total", "1"),
        ("$parent.name", "Lyon"),
        ("$key", "north"),
    ],
)
def test_each_form_of_path(path, expected):
    assert columns([fuzz.CENTRES], "centres.*.cars", value=path).records["value"].to_list() == [expected]


def test_each_further_parent_is_the_object_that_holds_the_last():
    first = b'{"n": 0, "years": [{"n": 1, "lots": [{"n": 2, "cars": [{}, {}]}, {"cars": null}]}, {"n": 3, "lots": []}]}'
    second = b'{"years": [{"n": [], "lots": [{"n": 5, "cars": [{}]}]}, {"n": 6, "lots": [{"cars": [{}]}]}]}'
    paths = {"lot": "$parent.n", "year": "$parent.$parent.n", "all": "$parent.$parent.$parent.n"}
    found = columns([first, b"[", second], "years[*].lots[*].cars", **paths)
    assert found.records.select(*paths).rows() == [("2", "1", "0")] * 2 + [("5", None, None), (None, "6", None)]
    assert found.flaws.select("document", "record", "column").rows() == [(1, None, None), (2, 0, "year")]


def test_a_parent_outside_the_response_is_refused():
    with pytest.raises(DeclarationError, match=r"\$parent.\$parent leads out of the response"):
        columns([], "cars", year="$parent.$parent.year")


def test_every_special_byte_is_seen_at_every_place_in_a_vector():
    for special in (b'"', b"\\", *generate.ESCAPES, *generate.UTF8, *generate.NOT_UTF8):
        for before in range(35):
            for after in (0, 1, 16):
                body = b'"%b%b%b"' % (b"x" * before, special, b"x" * after)
                assert (check_document(body) is None) == (special not in (b'"', b"\\"))


def test_every_byte_in_every_part_of_a_document_is_judged_as_json_judges_it():
    forms = (b"%b", b"[1%b]", b"[1%b2]", b"[-%b]", b"[1e%b1]", b'{"a"%b1}', b"{%b}", b'"\\%b"', b'"\\u00%b0"')
    forms += (b'"%b\x80\x80\x80"', b'"%b\xa0\x80"', b'"\xe0%b\x80"', b'"\xed%b\x80"', b'"\xf0%b\x80\x80"')
    forms += (b'"\xf4%b\x80\x80"', b'"\xe2\x82%b"', b'"%b' + b"x" * 20 + b'"', b'"\\ud800\\%bdc00"')
    for form in forms:
        assert None in {check_document(form % bytes([byte])) for byte in range(256)}


@pytest.mark.parametrize("body", fuzz.SEEDS, ids=range(len(fuzz.SEEDS)))
def test_every_prefix_of_the_fuzzers_seeds(body):
    for size in range(len(body) + 1):
        check_document(body[:size])
        check_path(body[:size], "*.*")
        check_lines(body[:size])


@pytest.mark.parametrize(
    ("damage", "at", "reason"),
    [
        (b"[1,]", 3, "expected a value"),
        (b"tru ", 3, "expected a value"),
        (b"{a:1}", 1, "expected a key in double quotes"),
        (b'{"a" 1}', 5, "expected a colon"),
        (b"[1}", 2, "expected a comma or a closing bracket"),
        (b"[01]", 2, "expected a comma or a closing bracket"),
        (b'"\\x"', 2, "a string has an unknown escape"),
        (b"1.e3", 2, "expected a digit"),
    ],
)
def test_damage_that_no_path_reads_is_refused_and_costs_no_other_document(damage, at, reason):
    start = b'{"cars":[{"id":2}],"unread":[{"deep":'
    found = columns([b'{"cars":[{"id":1}]}', start + damage + b"}]}", b'{"cars":[{"id":3}]}'], "cars", id="id")
    assert found.records.rows() == [(0, 0, "1"), (2, 0, "3")]
    assert found.flaws.select("document", "reason").rows() == [(1, f"not JSON: {reason} at byte {len(start) + at}")]


def test_a_number_that_a_cut_ends_is_not_a_value():
    assert list(read_document(b'{"page":1,"total":12')[0].values("*")) == [b"1"]
    assert list(read_document(b'{"page":1,"total":12 ')[0].values("*")) == [b"1", b"12"]
    assert list(read_document(b'{"page":1,"total":12')[0].values("page")) == [b"1"]


def test_a_cut_line_is_not_noted_as_a_control_character():
    whole, lines, faults = read_lines(b'{"a":"cut\n{"a":NaN}')
    assert (list(lines), list(faults), whole.oddities) == ([b'{"a":NaN}'], [1], Oddity.NOT_FINITE)


def test_a_text_has_the_same_id_in_any_page_and_any_spelling():
    def ids(body, *paths):
        return list(read_document(body)[0].ids("$", paths).hashes)

    assert ids(b'[{"id":"1"},{"id":2}]', "id") == ids(b'[{"x":0,"id":1},{"id":"\\u0032"}]', "id")
    assert ids(b'[{"a":1},{"a":1},{"a":2}]')[::2] == ids(b'[{"a":2},{"a":1}]')[::-1]
    assert len(set(ids(b'[{"a":"x","b":""},{"a":"","b":"x"},{"a":"x\\u0000"}]', "a", "b"))) == 3
    assert len(set(ids(b"[%b]" % b",".join(b"%d" % (n % 700) for n in range(2000))))) == 2000


def test_the_key_that_a_field_names_is_found_anew_for_each_record_and_document():
    bodies = [b'[{"k":"%b","l":[{"a":1,"b":2}]},{"k":"b","l":[{"a":3,"b":4}]}]' % key for key in (b"a", b"b")]
    found = columns([*bodies, b'{"k":"a","l":[{"a":5}]}', b'{"k":"b","l":[{"b":6}]}'], "$", value="l[*].{k}")
    assert found.records["value"].to_list() == [["1"], ["4"], ["2"], ["4"], ["5"], ["6"]]


def test_an_excerpt_ends_with_a_whole_character():
    for before in range(494, 501):
        assert check_columns([b'[["%b\xf0\x9f\x98\x80\xff"]]' % (b"x" * before)], [b"{}"], "$", [("$", False)]) == 1


@pytest.mark.parametrize("limit", [1, 2, 200, 5000])
@pytest.mark.parametrize(("opener", "closer"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_the_limit_on_nesting_is_exact(limit, opener, closer):
    fault = Fault(Flaw.TOO_DEEP, limit * len(opener))
    allowed, deeper = (opener * levels + b"1" + closer * levels for levels in (limit, limit + 1))
    assert (read_document(allowed, limit)[1], read_document(deeper, limit)[1]) == (None, fault)
    assert read_lines(deeper + b"\n[", limit)[2] == {1: fault}


def test_a_million_levels_need_no_recursion():
    deep = b'[{"a":' * 500_000 + b"1" + b"}]" * 500_000
    assert read_document(deep)[1] is None
    assert read_document(deep[:-1])[1] == Fault(Flaw.CUT, len(deep) - 1)
    assert columns([b'{"deep":%b,"id":7}' % deep], "$", id="id", deep="deep[0].a[0].b").records["id"].item() == "7"


@pytest.mark.skipif(sanitizers.are_loaded(), reason="the document would be copied")
def test_a_document_of_two_gigabytes_is_refused_unread():
    with mmap.mmap(-1, 2**31) as untouched:
        untouched[:3] = b"1\n2"
        texts = Texts(kernel.spans((ctypes.addressof(ctypes.c_char.from_buffer(untouched)), 2**31)))
        assert ColumnReader("$", {})(texts).flaws["reason"].item() == "not JSON: it is 2 GiB or more at byte 0"
        with kernel.read(document._plan(Mode.VALUES, "$"), texts, 1) as result:
            assert (result.fault, result.found.size) == (Flaw.TOO_LARGE, 0)
        with kernel.read(document._plan(Mode.LINES, "$"), texts, 1) as result:
            assert list(array("I", result.flaws.copy())[2::4]) == [Flaw.TOO_LARGE]


N = 100_000
HOSTILE = {
    "lines that each open a list": (b"[\n" * N, lambda body: read_lines(body)[2]),
    "a naming key that is repeated": (
        b'{%b"l":[%b0]}' % (b'"k":"a",' * N, b'{"a":1},' * N),
        lambda body: read_document(body)[0].values("l[*].{k}"),
    ),
    "a long name and a far one in turn": (
        b'{"k":"%b","m":[%b"a"],"l":[%b0]}' % (b"\\n" * N, b"0," * N, b'{"a":{"b":1}},' * N),
        lambda body: columns([body], "$", value="l[*].{m[-1]}.{k}").records["value"].item().head(N),
    ),
    "equal records without an id": (
        b"[%b{}]" % (b"{}," * (N - 1)),
        lambda body: read_document(body)[0].ids("$", ())[0],
    ),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_hostile_shapes_take_linear_time(case):
    body, read = HOSTILE[case]
    start = time.thread_time()
    assert len(read(body)) == N
    assert time.thread_time() - start < 5  # quadratic time is ten times that or more


def test_good_lines_are_still_read_after_many_that_ran_on():
    body = b"[\n" * 40 + b'x\n{"a":1}\n'
    check_lines(body)
    assert list(read_lines(body)[1]) == [b'{"a":1}']


def test_many_threads_share_one_plan():
    reader = ColumnReader("cars", {"id": Wanted.parse("id"), "price": Wanted.parse("offers[*].{id}")})

    def page(thread):
        ids = range(thread * 10_000, thread * 10_000 + 3000)
        cars = b",".join(b'{"id":"\\u0078%d","offers":[{"x%d":%d}]}' % (n, n, n) for n in ids)
        return b'{"cars":[%b]}' % cars, [(f"x{n}", [str(n)]) for n in ids]

    def read(body):
        return reader(Texts.of([body] * 4)).records

    bodies, expected = zip(*map(page, range(16)), strict=True)
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(read, bodies))
    assert [frame.select("id", "price").rows() for frame in found] == [rows * 4 for rows in expected]


@pytest.mark.parametrize("nulls", [0, 7, 9, 2**16 + 1])
def test_a_column_may_start_with_any_number_of_nulls_or_have_nothing_else(nulls):
    texts = [f"a text that is not inline {n}" for n in range(5000)]
    cars = ["{}"] * nulls + [f'{{"late": "{text}"}}' for text in texts]
    body = f'{{"cars": [{",".join(cars)}]}}'.encode()
    found = columns([body], "cars", late="late", never="never").records
    assert found["late"].to_list() == [None] * nulls + texts
    assert found["never"].to_list() == [None] * len(cars)
    lists = columns([body, b'{"cars": []}'], "$", late="cars[*].late", never="cars[*].never").records
    assert lists["late"].to_list() == [[None] * nulls + texts, []]
    assert lists["never"].to_list() == [[None] * len(cars), []]


def test_the_last_of_a_repeated_key_counts_among_any_number_of_names():
    names = [f"k{n}" for n in range(200)]
    for first, second in ((0, 0), (63, 63), (64, 0), (1, 65), (199, 199)):
        body = f'{{"k{first}": "a", "k{second}": "b", "k{first}": "c"}}'.encode()
        row = columns([body], "$", **{name: name for name in names}).records.select(names).row(0, named=True)
        assert {name: text for name, text in row.items() if text} == {f"k{second}": "b", f"k{first}": "c"}
