import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from columnar_ingest import path
from columnar_ingest.errors import DeclarationError
from columnar_ingest.frames.extract import RECORD, RESPONSE, Extractor, Responses
from columnar_ingest.paths import parse_path, scalar_text
from columnar_ingest.reader.kernel import Texts
from tests.records import records_at

MONEY = pl.Decimal(12, 2)


def batch(bodies, numbers, empty=(), requests=()):
    numbers, empty = (pl.Series(values, dtype=pl.UInt32) for values in (numbers, empty))
    return lambda: Responses(Texts.of(bodies), numbers, empty, Texts.of(requests))


def extract(bodies, fields, types=None, records="cars", where=None, **more):
    bodies = [body if isinstance(body, bytes) else json.dumps(body).encode() for body in bodies]
    schema = pl.DataFrame(schema=dict.fromkeys(fields, pl.String) | (types or {})).schema
    result = Extractor(records, fields, schema, where)([batch(bodies, range(len(bodies)), **more)])
    return result.rows.drop(RESPONSE, RECORD).to_dict(as_series=False), result.rejects


def one_value(token, dtype):
    rows, rejects = extract([b'{"cars": [{"id": 1, "v": ' + token + b"}]}"], {"id": "id", "v": "v"}, {"v": dtype})
    assert rows["id"] == ["1"]
    return rows["v"][0], rejects


@pytest.mark.parametrize(
    ("token", "dtype", "expected"),
    [
        (b'"19.90"', MONEY, Decimal("19.90")),
        (b"19.9", MONEY, Decimal("19.90")),
        (b"19.9000", MONEY, Decimal("19.90")),
        (b"1.99e1", MONEY, Decimal("19.90")),
        (b"123456789012345678901.25", pl.Decimal(38, 2), Decimal("123456789012345678901.25")),
        (b'" 12 "', pl.Int64, 12),
        (b"47484.0", pl.Int64, 47484),
        (b"9007199254740993", pl.Int64, 9007199254740993),
        (b"19.90", pl.String, "19.90"),
        (b"1" * 50, pl.String, "1" * 50),
        (b'"02016"', pl.String, "02016"),
        (b'"null"', pl.String, "null"),
        (b'"{"', pl.String, "{"),
        (b'""', pl.String, ""),
        (rb'"\"a\" \ud83d\ude00 \\"', pl.String, '"a" \U0001f600 \\'),
        (rb'"half \ud83d"', pl.String, "half \ufffd"),
        (rb'"\ude00 half"', pl.String, "\ufffd half"),
        (b'"as\tnew"', pl.String, "as\tnew"),
        (b"3.15e4", MONEY, Decimal("31500")),
        (b"1990E-2", MONEY, Decimal("19.90")),
        (b"0e-400", MONEY, Decimal(0)),
        (b"-0.5", MONEY, Decimal("-0.5")),
        (b"true", pl.String, "true"),
        (b'"True"', pl.Boolean, True),
        (b'""', pl.Int64, None),
        (b"null", MONEY, None),
        (b'"2024-02-29"', pl.Date, date(2024, 2, 29)),
        (b'"2024-02-29T00:00:00.000Z"', pl.Date, date(2024, 2, 29)),
        (b'"7:00"', pl.Time, time(7)),
        (b'"2024-01-02T03:04:05+02:00"', pl.Datetime("us", "UTC"), datetime(2024, 1, 2, 1, 4, 5, tzinfo=UTC)),
        (b'"2024-01-02 03:04"', pl.Datetime("us", "Europe/Berlin"), datetime(2024, 1, 2, 2, 4, tzinfo=UTC)),
        (b'"new"', pl.Enum(["new", "used"]), "new"),
        (b'[1, "2", null]', pl.List(pl.Int64), [1, 2, None]),
        (b"[]", pl.List(pl.String), []),
        (b"null", pl.List(pl.String), None),
    ],
)
def test_a_value_that_fits_is_exact(token, dtype, expected):
    value, rejects = one_value(token, dtype)
    assert (value, rejects.height) == (expected, 0)


@pytest.mark.parametrize(
    ("token", "dtype", "reason"),
    [
        (b"19.9", pl.Int64, "not an integer"),
        (b"true", pl.Int64, "not an integer"),
        (b"300", pl.Int8, "fits Int8"),
        (b"19.999", MONEY, "Decimal(12, 2)"),
        (b"1e-7", MONEY, "Decimal(12, 2)"),
        (b"1e-400", MONEY, "Decimal(12, 2)"),
        (b"1e400", MONEY, "Decimal(12, 2)"),
        (b"1.000000000000000000001e1", MONEY, "Decimal(12, 2)"),
        (b"99999999999", MONEY, "Decimal(12, 2)"),
        (b'"call us"', MONEY, "not a number"),
        (b"NaN", pl.Float64, "not a finite number"),
        (b"1e999", pl.Float64, "not a finite number"),
        (b"1", pl.Boolean, "not true or false"),
        (b'"2024-02-30"', pl.Date, "not an ISO date"),
        (b'"01-02-03"', pl.Date, "not an ISO date"),
        (b'"2024-02-01T10:00:00"', pl.Date, "not an ISO date"),
        (b'"soon"', pl.Datetime("us"), "not an ISO time"),
        (b'"9999-12-31"', pl.Datetime("ns"), "not an ISO time"),
        (b'"0001-01-01T00:00:00Z"', pl.Datetime("ns", "UTC"), "not an ISO time"),
        (b'"demo"', pl.Enum(["new", "used"]), "declared values"),
        (b'{"a": 1}', pl.String, "an object"),
        (b"[1]", pl.Int64, "a list"),
        (b"5", pl.List(pl.Int64), "not a list"),
        (b"{}", pl.List(pl.Int64), "not a list"),
    ],
)
def test_a_value_that_does_not_fit_is_null_and_listed_and_its_row_stays(token, dtype, reason):
    value, rejects = one_value(token, dtype)
    [reject] = rejects.to_dicts()
    assert value is None
    assert (reject["kind"], reject["field"], reject["path"], reject["response"]) == ("value", "v", "v", 0)
    assert reject["text"] == token.decode().strip('"')
    assert reason in reject["reason"]


def test_broken_unicode_costs_only_its_value():
    value, rejects = one_value(b'"caf\xe9"', pl.String)
    assert (value, rejects["reason"].to_list()) == (None, ["not valid Unicode"])


def test_a_bad_element_costs_only_itself():
    value, rejects = one_value(b'[1, "x", {}]', pl.List(pl.Int64))
    assert (value, sorted(rejects["text"])) == ([1, None, None], ["x", "{}"])


def test_what_no_path_names_cannot_hurt():
    body = b'\xef\xbb\xbf{"cars": [{"id": 1, "a": NaN, "b": "\\ud83d", "c": "\xff", "d": "NaN \\\\ud83d"}]}'
    rows, rejects = extract([body], {"id": "id", "d": "d"})
    assert (rows, rejects.height) == ({"id": ["1"], "d": ["NaN \\ud83d"]}, 0)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"", "not JSON"),
        (b"<html>", "not JSON"),
        (b'{"cars": [{"id": 9}', "not JSON"),
        (b'{"cars": [{"id": 8}]}, {"cars": [{"id": 9}]}', "not JSON"),
        (b'{"cars": [{"id": 9}], "unread": [1 2]}', "expected a comma or a closing bracket at byte 35"),
        (b'{"cars": "none"}', "not a list"),
        (b"[1]", "not an object"),
        (b'{"vehicles": [{"id": 9}]}', "no records where declared"),
        (b'{"cars": null}', "no records where declared"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_document_costs_only_itself(body, reason):
    rows, rejects = extract([{"cars": [{"id": 1}]}, body, {"cars": [{"id": 2}]}], {"id": "id"})
    [reject] = rejects.to_dicts()
    assert rows == {"id": ["1", "2"]}
    assert (reject["kind"], reject["response"]) == ("document", 1)
    assert reason in reject["reason"]


def test_an_answer_that_the_source_calls_empty_is_no_reject():
    rows, rejects = extract([b"", {"total": 0}], {"id": "id"}, empty=[0, 1])
    assert (rows, rejects.height) == ({"id": []}, 0)


def test_a_wrong_shape_on_the_way_rejects_the_fields_behind_it():
    cars = [{"id": 1, "dealer": "closed"}, {"id": 2, "dealer": {"id": "d"}}, {"id": 3, "dealer": ""}]
    rows, rejects = extract([{"cars": cars}], {"id": "id", "dealer": "dealer.id"})
    assert rows == {"id": ["1", "2", "3"], "dealer": [None, "d", None]}
    assert rejects.select("field", "path", "text", "reason", "record").rows() == [
        ("dealer", "dealer.id", '"closed"', "not an object", 0)
    ]


def test_paths_reach_the_envelope_the_parent_the_key_and_the_request():
    document = {"currency": "EUR", "series": {"2": {"styles": [{"name": "Coupe", "models": [{"id": 1}, {"id": 2}]}]}}}
    other = {"series": {"x": {"styles": []}, "iX": {"styles": [{"name": "SUV", "models": [{"id": 3}]}]}}}
    fields = {"id": "id", "c": "$envelope.currency", "style": "$parent.name", "key": "$key", "q": "$request.params.q"}
    requests = [b'{"params": {"q": "a"}}', b'{"params": {"q": "b"}}']
    rows, rejects = extract([document, other], fields, records="series.*.styles[*].models", requests=requests)
    assert rejects.is_empty()
    assert rows == {
        "id": ["1", "2", "3"],
        "c": ["EUR", "EUR", None],
        "style": ["Coupe", "Coupe", "SUV"],
        "key": ["2", "2", "iX"],
        "q": ["a", "a", "b"],
    }


def test_expressions_see_paths_and_earlier_fields_and_their_results_are_typed():
    fields = {
        "msrp": path("msrp").str.replace_all("[$,]", ""),
        "price": pl.coalesce(path("sale").cast(MONEY), pl.col("msrp")),
        "currency": pl.lit("USD"),
    }
    cars = [{"msrp": "$42,825"}, {"msrp": "$call", "sale": 5}, {"msrp": 7, "sale": "ask"}]
    rows, rejects = extract([{"cars": cars}], fields, {"msrp": MONEY, "price": MONEY})
    assert rows == {"msrp": [42825, None, 7], "price": [42825, 5, None], "currency": ["USD"] * 3}
    assert rejects.select("field", "text", "record").rows() == [("msrp", "call", 1), ("price", "ask", 2)]


def test_where_leaves_out_only_what_it_calls_false():
    cars = [{"id": 1, "test": True}, {"id": 2, "test": False}, {"id": 3}]
    assert extract([{"cars": cars}], {"id": "id"}, where=path("test") != "true")[0] == {"id": ["2", "3"]}


def test_batches_keep_raw_order():
    extractor = Extractor("$", {"id": "$"}, pl.Schema({"id": pl.Int64}))
    pages = [json.dumps(list(range(n * 20_000, (n + 1) * 20_000))).encode() for n in range(8)]
    rows = extractor(batch([page], [n]) for n, page in enumerate(pages)).rows
    assert rows["id"].to_list() == list(range(160_000))
    assert (rows[RESPONSE] * 20_000 + rows[RECORD]).to_list() == list(range(160_000))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"a": "x[*].y"}, "has a wildcard"),
        ({"a": "$envelop.x"}, r"Did you mean '\$envelope'"),
        ({"a": "$request.param.x"}, "Did you mean 'params'"),
        ({"a": "$key"}, "an object's values"),
        ({"price": "p", "a": pl.col("prise")}, "Did you mean 'price'"),
        ({"a": path("x").dt.year()}, "cannot run"),
        ({"a": path("x[*]")}, "gives List"),
    ],
)
def test_a_wrong_field_fails_when_declared(fields, message):
    with pytest.raises(DeclarationError, match=message):
        extract([], fields)


KEYS = st.sampled_from("abk")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["a", "b", "", 'q"\\', "é"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner),
    max_leaves=12,
)
PATHS = ["a", "a.b", "a[0]", "a[-1].b", "a[k=a].b", "b.{k}", "b.{k}.a", "b.a", "k", "a[1][0]"]
LIST_PATHS = ["a[*]", "a[*].b", "b.*", "b.*.a[*]", "a[*].{k}"]


@settings(max_examples=150)
@given(
    st.lists(st.lists(st.dictionaries(KEYS, VALUES), max_size=4), max_size=3),
    st.lists(st.sampled_from(PATHS + LIST_PATHS), min_size=1, max_size=4, unique=True),
)
def test_columns_agree_with_walking_each_record_in_python(pages, paths):
    types = {f"c{n}": pl.List(pl.String) for n, text in enumerate(paths) if text in LIST_PATHS}
    rows, _ = extract([{"cars": page} for page in pages], {f"c{n}": text for n, text in enumerate(paths)}, types)
    for n, text in enumerate(paths):
        expected = [
            [scalar for scalar in map(scalar_text, parse_path(text).find(record)) if scalar is not None]
            for page in pages
            for record in page
        ]
        found = [value if isinstance(value, list) else [value] for value in rows[f"c{n}"]]
        assert [[one for one in values if one is not None] for values in found] == expected


@given(st.lists(st.dictionaries(KEYS, VALUES), max_size=4), st.sampled_from(["$", "a", "a[*]", "a[*].b", "a.*", "*.b"]))
def test_the_records_are_those_that_fetching_counted(documents, records):
    rows, _ = extract(documents, {"k": "k"}, records=records)
    found = [one for document in documents for one in records_at(records, document) or []]
    expected = [scalar_text(one.get("k")) for one in found if isinstance(one, dict)]
    assert [k for k in rows["k"] if k is not None] == [k for k in expected if k is not None]


def test_the_flaws_of_an_envelopes_list_are_not_multiplied_by_its_records():
    document = {"tags": [{}] * 50, "cars": [{}] * 40}
    _, rejects = extract([document], {"tags": "$envelope.tags[*]"}, {"tags": pl.List(pl.String)})
    assert rejects["record"].to_list() == list(range(40))


@pytest.mark.parametrize(("fetched", "rows"), [("cars", ["A"]), ("$", [None, "A"])])
def test_an_object_in_which_the_fetch_counted_no_record_gives_no_row(fetched, rows):
    extractor = Extractor("cars", {"vin": "vin"}, pl.Schema({"vin": pl.String}), fetched=fetched)
    bodies = [b'{"cars": {"exact": []}}', b'{"cars": {"vin": "A"}}']
    assert extractor([batch(bodies, [0, 1], empty=[0])]).rows["vin"].to_list() == rows


@pytest.mark.parametrize("fetched", ["hits[*].car", "hits[*]", "hits"])
def test_one_record_in_place_of_the_list_that_was_fetched_gives_its_row(fetched):
    fields = {"vin": "vin", "lot": "$parent.lot"}
    extractor = Extractor("hits[*].car", fields, pl.Schema(dict.fromkeys(fields, pl.String)), fetched=fetched)
    bodies = [
        b'{"hits": {"lot": 1, "car": {"vin": "A"}}}',
        b'{"hits": [{"lot": 2, "car": {"vin": "B"}}]}',
        b'{"hits": 7}',
    ]
    found = extractor([batch(bodies, [0, 1, 2], empty=[])])
    assert (found.rows.select(*fields).rows(), found.rejects["response"].to_list()) == ([("A", "1"), ("B", "2")], [2])
