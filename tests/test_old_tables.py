"""Old tables, from the file to the consolidated day."""

import gzip
import json
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.cli import main
from columnar_ingest.errors import InputError
from columnar_ingest.old_tables.files import day_in
from columnar_ingest.old_tables.importing import import_table
from columnar_ingest.parsers import Xml
from columnar_ingest.pipeline.importing import import_day
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Origin
from oems.toyota.pipeline import graphql_search
from oems.toyota.pipeline import pipeline as toyota

DAY, RAW, CARS = date(2023, 5, 17), "acme/us/raw/search", "acme/us/consolidated/cars"
COLUMNS = {"vin": pl.String, "zip": pl.String, "price": pl.Decimal(20, 2), "built": pl.Date}
FIELDS = {"vin": "vin", "zip": "dealer.address.zip", "price": "price.msrp", "built": "built"}
ROWS = [("007", "01234", Decimal("123456789012345678.10"), date(2023, 1, 2)), ("008", None, Decimal("0.10"), None)]
TABLE = pl.DataFrame(ROWS, dict(zip(FIELDS.values(), COLUMNS.values(), strict=True)), orient="row")


def declared(fields=FIELDS, columns=COLUMNS, read=None, url="https://cars.example/search", **options):
    source = ci.Source("search", [ci.Request(url)], **{"records": "result.cars"} | options)
    transform = ci.Transform("search", source, fields, records=read)
    return ci.Pipeline("acme", "us", entities=[ci.Entity("cars", columns, key="vin", transforms=[transform])])


pipeline = declared(total="result.total", expect={"status": "OK"}, paging=ci.Offset("from"), record_id="vin")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def take(tmp_path, store):
    def imported(content=TABLE, name="cars.parquet", pipeline=pipeline, source=None, **how):
        file = tmp_path / name
        content.write_parquet(file) if isinstance(content, pl.DataFrame) else file.write_bytes(content)
        result = import_table(pipeline, source or pipeline.sources[0], [file], Partitions(store), DAY, **how)
        run_day(pipeline, store, DAY, from_raw=True)
        return result

    return imported


def built(store, day=DAY):
    with Partitions(store).open(CARS, day) as partition:
        return partition.footer.verdict, partition.read().drop("entity_id", "sources").sort("vin").rows()


def as_numbers(text):
    return text.replace('"123456789012345678.10"', "123456789012345678.10").encode()


FILES = {
    "cars.parquet": TABLE,
    "nested.parquet": TABLE.select(
        "vin",
        "built",
        dealer=pl.struct("dealer.address.zip").struct.rename_fields(["zip"]),
        price=pl.struct(msrp="price.msrp"),
    ).with_columns(dealer=pl.struct(address="dealer")),
    "cars.csv": TABLE.write_csv().encode(),
    "saved.csv": f"Stock in May\r\n\r\n{TABLE.rename(str.upper).write_csv(separator=';')}\r\n".encode("utf-16"),
    "cars.csv.gz": gzip.compress(TABLE.write_csv().encode()),
    "cars.json": as_numbers(TABLE.write_json()),
    "export.json": f'{{"made": 1, "rows": {TABLE.write_json()}}}'.encode(),
    "response.json": f'{{"result": {{"cars": {TABLE.write_json()}}}, "facets": [{{"a": 1}}]}}'.encode(),
    "cars.jsonl": as_numbers(TABLE.write_ndjson()),
    "lines.json": TABLE.write_ndjson().encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file_gives_the_same_day_with_ids_decimals_and_dates_intact(take, store, name):
    assert take(FILES[name], name).rows == 2
    assert built(store) == ("unknown", ROWS)


@pytest.mark.parametrize(
    "records",
    [
        *("$", "[*]", "*", "cars", "cars[*]", "data.edges[*].node", "groups[*].cars[*]", "groups[*].cars"),
        *("lines.*", "lines.*.cars[*].car", "results[1].hits", "results[-2].hits", "results[kind=car].hits"),
        *('["a.b"].cars', "stock.{market.id}"),
    ],
)
def test_the_rows_are_put_wherever_the_records_are_read(take, store, records):
    take(pipeline=declared(records=records))
    assert built(store) == ("unknown", ROWS)


def test_a_transform_may_read_the_list_itself_or_what_is_inside_a_record(take, store):
    take(pipeline=declared(records="groups[*].cars", read="groups[*].cars[*]"))
    assert built(store)[1] == ROWS
    trims = declared({"vin": "code"}, {"vin": pl.String}, read="result.cars[*].trims[*]")
    take(pl.DataFrame({"trims": [[{"code": "a"}, {"code": "b"}]]}), pipeline=trims, replace=True)
    assert built(store)[1] == [("a",), ("b",)]


def test_a_key_is_never_made_up(take, store):
    keyed = declared({"vin": "$key"}, {"vin": pl.String}, records="cars.*")
    with pytest.raises(InputError, match=r"reads \$key"):
        take(pipeline=keyed)
    take(b"$key,price\nA,1\nB,2\n", "cars.csv", keyed)
    assert built(store)[1] == [("A",), ("B",)]


def test_what_a_data_frame_library_did_to_the_values_is_undone(take, store):
    frame = pl.DataFrame(
        {
            "vin": [b"A", b"B"],
            "dealer.address.zip": [4711.0, float("nan")],
            "price": [None, None],
            "price.msrp": pl.Series([19.99, 5], dtype=pl.Float32),
            "built": [datetime(2023, 1, 2, tzinfo=UTC), None],
        }
    )
    rows = [("A", "4711", Decimal("19.99"), date(2023, 1, 2)), ("B", None, Decimal(5), None)]
    take(frame)
    assert built(store)[1] == rows
    take(b",vin,dealer.address.zip,price.msrp,built\n0,A,4711.0,19.99,2023-01-02\n1,B,,5.0,\n", "a.csv", replace=True)
    assert built(store)[1] == rows


@pytest.mark.parametrize("content", [b"vin,name\n2.0,a\n", b'[{"vin": 2.0}]'])
def test_text_that_only_looks_like_a_float_stays(take, store, content):
    take(content, "cars.txt")
    assert built(store)[1] == [("2.0", None, None, None)]


def test_no_type_of_parquet_is_lost(take, store):
    frame = pl.select(
        vin=pl.lit("A", pl.Categorical),
        grade=pl.lit("b", pl.Enum(["b"])),
        at=pl.lit(datetime(2023, 1, 2, 3, 4, 5, 6, UTC)).dt.convert_time_zone("Europe/Berlin"),
        opens=pl.time(8, 30),
        age=pl.duration(days=2),
        big=pl.lit(2**63 + 1, pl.UInt64),
        hash=pl.lit(b"\xff\x00"),
        pair=pl.concat_arr(pl.lit(1.5), pl.lit(2.0)),
        options=pl.concat_list(pl.struct(price=pl.lit(Decimal("1.10")), on=pl.date(2023, 1, 2))),
    )
    take(frame)
    [record] = json.loads(ci.Store(store).explain(CARS, "A").body("vin"))["result"]["cars"]
    assert list(record.values()) == [
        *("A", "b", "2023-01-02T04:04:05.000006+01:00", "08:30:00", "P2D", 2**63 + 1, "ff00", [1.5, 2]),
        [{"price": "1.10", "on": "2023-01-02"}],
    ]


def test_json_that_is_not_utf_8_is_told_of(take):
    assert "UTF-8" in take('[{"vin": "É"}]'.encode("cp1252"), "cars.json").notes[0]


def test_lists_and_keys_with_dots_are_read_as_declared(take, store):
    fields = {"vin": '["@odata.id"]', "photo": "images[1].url", "codes": "options[*].code"}
    lists = declared(fields, {"vin": pl.String, "photo": pl.String, "codes": pl.List(pl.String)})
    take(b'@odata.id,images[1].url,options\nA,u,"[{""code"": ""01""}]"\n', "cars.csv", lists)
    assert built(store)[1] == [("A", "u", ["01"])]


def test_an_empty_column_of_another_shape_takes_no_place(take, store):
    photos = declared({"vin": "vin", "photo": "images.url"}, {"vin": pl.String, "photo": pl.String})
    take(
        pl.DataFrame({"vin": ["A"], "images[0]": pl.Series([None], dtype=pl.String), "images.url": ["u"]}),
        pipeline=photos,
    )
    assert built(store)[1] == [("A", "u")]


@pytest.mark.parametrize("complete", [False, True])
def test_the_verdict_outlasts_rebuilds_under_other_declarations(take, store, complete):
    take(complete=complete)
    for later in (pipeline, declared(records="cars.car", parse=Xml(), validate=lambda _: False)):
        checks = run_day(later, store, DAY, from_raw=True)
        assert built(store) == ("complete" if complete else "unknown", ROWS)
        assert ("a person vouched" in checks[RAW, "completeness"].summary) == complete
        assert Partitions(store).footer(RAW, DAY).raw.vouched == complete
        assert all(check.passed for check in checks.values())
    assert ci.Store(store).explain(CARS, "007").fields["zip"].response.url.startswith("file:cars.parquet")


def test_the_same_table_again_changes_nothing_but_may_be_vouched_for(take, store):
    steps = [(take(complete=complete).written, built(store)) for complete in (False, False, True, False)]
    verdicts = ["unknown", "unknown", "complete", "complete"]
    assert steps == [(written, (one, ROWS)) for written, one in zip([True, False, True, False], verdicts, strict=True)]


def test_a_day_is_replaced_only_when_asked_and_a_fetch_takes_a_tables_place(take, store):
    with Origin({"/search": {"result": {"cars": [{"vin": "live"}]}}}) as origin:
        live = declared(url=f"{origin.url}/search")
        take()
        with pytest.raises(InputError, match="--replace"):
            take(TABLE.head(1))
        run_day(live, store, DAY)
    fetched = built(store)
    assert fetched == ("complete", [("live", None, None, None)])
    with pytest.raises(InputError, match="--replace"):
        take(complete=True)
    assert built(store) == fetched
    take(replace=True)
    assert built(store) == ("unknown", ROWS)
    kept = [pl.read_parquet(path)["body"][0] for path in (store / "_meta" / RAW).rglob("data.parquet")]
    assert any(b"live" in body for body in kept)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.parquet", b"PAR1 and no more", "cut off, or is not Parquet"),
        ("a.csv", TABLE.write_csv().encode()[:-9], "cut off"),
        ("a.csv.gz", gzip.compress(TABLE.write_csv().encode(), mtime=0)[:-12], "cut"),
        ("a.csv", b"", "empty"),
        pytest.param("a.csv", b"\n" * 2**18 + b"vin,built\n", "no header", id="blank lines"),
        ("a.csv", b"id,colour\n1,red\n", "No column is one that the transforms of search read"),
        ("a.csv", b"vin,price,price.msrp\nA,1,2\n", "both 'price' and 'price.msrp'"),
        ("a.json", TABLE.write_json().encode()[:-3], "cut off"),
        ("a.jsonl", TABLE.write_ndjson().encode()[:-3], "record 2 is cut off"),
        ("a.json", b"[1, 2]", "not an object"),
        ("a.json", b'{"a": [{"vin": 1}], "b": [{"vin": 2}]}', "several lists"),
        ("a.har", b'{"log": {"entries": []}}', "HAR capture"),
    ],
)
def test_a_bad_file_names_its_fault_and_changes_nothing(take, store, name, content, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        take(content, name)
    assert not list(store.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("records", "result"),
    [
        ("result.cars", {"cars": []}),
        ("result.cars", {"cars": None}),
        ("result.cars[*]", {"cars": []}),
        ("result[*].cars", [{"cars": []}]),
        ("result[*].cars", []),
    ],
)
def test_a_saved_response_without_records_gives_none_of_its_other_lists(take, store, records, result):
    saved = json.dumps({"result": result, "similar": [{"vin": "009"}]}).encode()
    assert take(saved, "a.json", declared(records=records)).rows == 0
    assert built(store)[1] == []


def test_only_a_date_that_reads_one_way_is_a_files_day():
    names = ["a_2023-05-17.csv", "20230517T0830.csv", "202305170830", "2023/05/17", "day=2023-05-17", "4x_2023_05_17"]
    assert {day_in(name) for name in names} == {DAY}
    assert {day_in(name) for name in ("05-06-2023", "2023-05-17_2023-05-18", "2023-13-01", "920230517")} == {None}


def test_a_folder_comes_in_with_one_command_which_goes_on_after_a_bad_day(tmp_path, store, capfd):
    (folder := tmp_path / "old" / "day=2023-05-19").mkdir(parents=True)
    TABLE.head(1).write_parquet(folder / "part-0.parquet")
    TABLE.tail(1).write_csv(folder / "part-1.csv")
    TABLE.write_ndjson(folder.parent / "cars_20230517.jsonl")
    (folder.parent / "README.md").touch()
    bad = [folder.parent / "cars_2023-05-18.csv", folder.parent / "cars.csv"]
    for file in bad:
        file.write_text('vin,built\nA,"2023')
    command = ["import", __file__, str(folder.parent), "--store", str(store), "--complete"]

    assert main([*command, "--json"]) == 1
    document = json.loads(capfd.readouterr().out)
    assert [(one["day"], one["rows"]) for one in document["days"]] == [("2023-05-17", 2), ("2023-05-19", 2)]
    assert [one["day"] for one in document["failed"]] == [None, "2023-05-18"]
    assert document["skipped"] == [str(folder.parent / "README.md")]
    assert built(store, date(2023, 5, 19)) == built(store) == ("complete", ROWS)

    for file in bad:
        file.unlink()
    assert main(command) == 0
    assert "Imported 2 of 2 days" in capfd.readouterr().out
    assert main([*command, "--day", "2023-05-20"]) == 1
    assert "Leave out --day" in capfd.readouterr().err


def test_one_source_of_several_is_named_and_the_others_are_unknown(tmp_path, store, capfd):
    from tests import acme

    (file := tmp_path / "dealers.json").write_text('[{"id": "01"}]')
    command = ["import", acme.__file__, str(file), "--day", "2026-03-01", "--store", str(store), "--json"]
    assert (main(command), main([*command, "--source", "dealerz"])) == (1, 1)
    assert "with --source" in capfd.readouterr().err
    assert main([*command, "--source", acme.locator.source.name, "--complete"]) == 0
    assets = json.loads(capfd.readouterr().out)["assets"]
    assert assets["acme/us/consolidated/dealers"] == {"rows": 1, "completeness": "complete"}
    assert assets[acme.INVENTORY] == {"rows": 0, "completeness": "unknown"}
    file.write_text('[{"id": "A"}]')
    [stock] = [one for one in acme.pipeline.sources if acme.pipeline.raw_key(one) == acme.RAW_STOCK]
    imported = import_table(acme.pipeline, stock, [file], Partitions(store), date(2026, 3, 1), complete=True)
    assert "inventory also comes from scs_search" in imported.notes[0]


def test_a_day_outside_the_sources_period_is_refused(take):
    old, new = declared(end="2023-05-31").entities[0], declared(start="2023-06-01").entities[0].transforms[0]
    new = replace(new, name="new", source=replace(new.source, name="new"))
    with pytest.raises(ci.IngestError, match="new is not in use on 2023-05-17"):
        take(pipeline=ci.Pipeline("acme", "us", entities=[replace(old, transforms=[new, *old.transforms])]))


def flat(record, prefix=""):
    for name, value in record.items():
        yield from flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def test_a_real_day_gives_the_same_cars_as_a_flat_table_as_it_does_as_a_capture(take, store, shared):
    import_day([toyota], [shared / "oems" / "toyota" / "2023-05-17.har.gz"], store, DAY)
    run_day(toyota, store, DAY, from_raw=True)
    key, inventory = toyota.raw_key(graphql_search), "toyota/us/consolidated/inventory"
    captured = ci.Store(store).scan(inventory).collect()
    pages = map(json.loads, ci.Store(store).scan(key).collect()["body"])
    cars = [dict(flat(car)) for page in pages for car in page["data"]["locateVehiclesByZip"]["vehicleSummary"]]
    take(pl.DataFrame(cars, infer_schema_length=None), pipeline=toyota, source=graphql_search, replace=True)
    assert Partitions(store).footer(key, DAY).raw.table
    assert captured.height == 8433
    assert ci.Store(store).scan(inventory).collect().equals(captured)


@pytest.mark.parametrize("complete", [False, True])
def test_only_a_day_that_is_vouched_for_proves_a_car_gone(tmp_path, store, complete):
    for day, cars in ((17, 20), (18, 19)):
        pl.DataFrame({"vin": [f"V{n}" for n in range(cars)]}).write_csv(tmp_path / f"2023-05-{day}.csv")
    main(["import", __file__, *map(str, tmp_path.glob("*.csv")), "--store", str(store), *["--complete"] * complete])
    assert ci.Store(store).diff(CARS).removed.collect()["gone"].to_list() == [complete]


def test_a_table_gives_a_source_that_remembers_its_answers(tmp_path, store):
    cars = pipeline.entities[0]
    asks = ci.Source("specs", lambda rows: [], after=cars.transforms, remember="vin", records="specs")
    specs = ci.Transform("specs", asks, {"vin": "vin", "zip": "zip"})
    both = ci.Pipeline("acme", "us", entities=[replace(cars, transforms=[*cars.transforms, specs])])
    (listed := tmp_path / "a.csv").write_text("vin,built\nVIN00001,\nVIN00002,\n")
    (known := tmp_path / "b.csv").write_text("vin,zip\nVIN00001,01\nVIN00002,02\n")
    notes = []
    for source, file in zip(both.sources, (listed, known), strict=True):
        notes += import_table(both, source, [file], Partitions(store), DAY, complete=True).notes
        run_day(both, store, DAY, from_raw=True)
    assert built(store) == ("complete", [("VIN00001", "01", None, None), ("VIN00002", "02", None, None)])
    assert ["no answer yet for some vin" in note for note in notes] == [True]


def test_a_link_that_is_not_followed_is_not_left_out_in_silence(tmp_path, store, capfd):
    folder = tmp_path / "old" / "2023-05-17"
    folder.mkdir(parents=True)
    TABLE.write_csv(folder / "part-0.csv")
    (folder / "part-1.csv").symlink_to(tmp_path / "unmounted.csv")
    (folder.parent / "2022").symlink_to(folder)

    assert main(["import", __file__, str(folder.parent), "--store", str(store), "--complete", "--json"]) == 1
    document = json.loads(capfd.readouterr().out)
    assert (document["days"], document["skipped"]) == ([], [str(folder.parent / "2022")])
    assert "part-1.csv" in document["error"]
