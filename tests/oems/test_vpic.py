"""The stand-in answers with the recorded rows, and for a generated VIN with the clean one under that VIN."""

import json
from datetime import timedelta
from urllib.parse import parse_qs

import polars as pl
import pytest
import time_machine

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.assets import materialize
from columnar_ingest.pipeline.importing import import_day
from columnar_ingest.pipeline.pipeline import load_pipelines
from columnar_ingest.testing import Origin, Reply
from oems import vpic
from tests.lot import API, day
from tests.oems.helpers import real

SPECS, DECODE = "acme/us/consolidated/specs", "/api/vehicles/DecodeVINValuesBatch"
NAMES = {"Make": "make", "Model": "model", "ModelYear": "model_year", "Trim": "trim"}


def generated(first, last):
    return [f"1FTMW1T88MFB{number:05}" for number in range(first, last)]


class Decoder(Origin):
    def __init__(self, shared):
        super().__init__({"/cars": lambda _: {"cars": [{"vin": vin} for vin in self.vins]}, DECODE: self._decode})
        self.batch, one = (json.loads(real(shared, f"vpic/decode_{name}.json")) for name in ("batch", "one"))
        self.clean = one["Results"][0]
        self.rows = {row["VIN"]: row for row in (*self.batch["Results"], self.clean)}
        self.vins, self.batches, self.losing = [], [], None

    def _decode(self, request):
        vins = parse_qs(request.body.decode())["DATA"][0].split(";")
        is_form = request.headers["content-type"] == "application/x-www-form-urlencoded"
        if (request.method, request.params, is_form) != ("POST", {"format": "json"}, True) or len(vins) > 50:
            return Reply(status=400)
        self.batches.append(vins)
        rows = [self.rows.get(vin, self.clean | {"VIN": vin}) for vin in vins if vin != self.losing]
        return self.batch | {"Count": len(rows), "Results": rows}


@pytest.fixture
def service(shared, monkeypatch):
    monkeypatch.setenv("COLUMNAR_INGEST_THROTTLE_SCALE", "0")
    with Decoder(shared) as origin:
        yield origin


@pytest.fixture
def pipeline():
    site = ci.Transform("site", ci.Source("site_cars", [ci.Request(f"{API}/cars")], records="cars"), {"vin": "vin"})
    found = vpic.with_specs(ci.Pipeline("acme", "us", [ci.Entity("inventory", {"vin": pl.String}, "vin", [site])]))
    vars(found.sources[-1])["retry"] = ci.Retry(attempts=1)
    return found


def decoded(store, when):
    rows = ci.Store(store).scan(SPECS, when).collect().to_dicts()
    return {
        row["vin"]: {theirs: str(row[ours]) for theirs, ours in NAMES.items()}
        | {"ErrorCode": ",".join(map(str, row["error_codes"]))}
        for row in rows
    }


def test_the_recorded_vins_decode_as_counted(service, pipeline, shared, tmp_path):
    counted = json.loads(real(shared, "vpic/expected.json"))
    expected = {vin: row for one in counted.values() for vin, row in one["decoded"].items()}
    service.vins = [*expected, "NO;VIN"]
    for when in (pipeline.today() - timedelta(1), pipeline.today()):
        with time_machine.travel(f"{when}T12:00Z"):
            report = materialize(pipeline, store=tmp_path, origin=service.url)
        assert (report.ok, report.failed_checks) == (True, [])
        assert {one.completeness for one in report.assets.values()} == {"complete"}
        assert decoded(tmp_path, when) == expected
    assert service.batches == [sorted(expected)]
    told = ci.Store(tmp_path).explain(SPECS, "5UXWX7C5*BA")
    assert told.fields["engine"].value == {"cylinders": 6, "litres": 3.0, "horsepower": 300.0}
    assert (told.fields["drive"].value, told.fields["make"].response.fetched_at.date()) == (None, when - timedelta(1))


def test_new_vins_go_in_batches_of_fifty_and_one_that_came_back_short_goes_again(service, pipeline, tmp_path):
    sizes = []
    for number, (first, last, lost) in enumerate([(0, 120, 60), (10, 130, None), (20, 130, None)], 1):
        service.vins, service.batches, service.losing = generated(first, last), [], lost and generated(0, 99)[lost]
        run_day(pipeline, tmp_path, day(number), origin=service.url)
        sizes.append((list(map(len, service.batches)), len(decoded(tmp_path, day(number)))))
    assert sizes == [([50, 50, 20], 70), ([50, 10], 120), ([], 110)]
    assert list(decoded(tmp_path, day(3))) == generated(20, 130)


def test_an_imported_answer_is_remembered(service, pipeline, shared, tmp_path):
    sent, service.vins = json.loads(real(shared, "vpic/decode_batch.request.json")), list(service.rows)[:2]
    exchanges = [
        ({"method": "GET", "url": f"{API}/cars"}, json.dumps({"cars": [{"vin": vin} for vin in service.vins]})),
        (sent | {"headers": [], "postData": {"text": sent["body"]}}, real(shared, "vpic/decode_batch.json").decode()),
    ]
    entries = [
        {
            "startedDateTime": f"{day(1)}T12:00:00Z",
            "request": asked,
            "response": {"status": 200, "content": {"text": body}},
        }
        for asked, body in exchanges
    ]
    (tmp_path / "capture.har").write_text(json.dumps({"log": {"entries": entries}}))
    import_day([pipeline], [tmp_path / "capture.har"], tmp_path, None)
    run_day(pipeline, tmp_path, day(1), from_raw=True)
    run_day(pipeline, tmp_path, day(2), origin=service.url)
    assert (list(decoded(tmp_path, day(1))), list(decoded(tmp_path, day(2)))) == (service.vins, service.vins)
    assert not service.batches


@pytest.mark.parametrize("name", ["audi/us", "gm/us", "toyota/us"])
def test_it_fits_a_maker(name):
    assert f"{name}/consolidated/specs" in vpic.with_specs(*load_pipelines(name)).keys
