"""A source that asks once for each key."""

import shutil
from collections import Counter
from dataclasses import replace
from itertools import permutations

import polars as pl
import pytest
import time_machine

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.assets import materialize
from columnar_ingest.errors import DeclarationError
from columnar_ingest.http import HeaderKey
from columnar_ingest.http.queries import make_queries
from columnar_ingest.pipeline.staleness import Staleness
from columnar_ingest.raw import answers, remembering
from columnar_ingest.raw.questions import attribute
from columnar_ingest.store.blobs import DiskBlobs
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Origin, Reply
from tests.lot import API, STOCK, day, source

RAW, SPECS = "acme/us/raw/decoder", "acme/us/transformed/decoder_stock"


def in_threes(cars):
    return [ci.Request(f"{API}/decode", params={"vins": ";".join(part["vin"])}) for part in cars.iter_slices(3)]


def enriched(requests=in_threes, fields=None, **options):
    site = ci.Transform("site", source(), {"vin": "vin", "link": "link"})
    options = {"remember": "vin", "records": "found", "retry": ci.Retry(attempts=1), "concurrency": 1} | options
    decoder = ci.Source("decoder", requests, after=[site], **options)
    specs = ci.Transform("decoder", decoder, fields or {"vin": "id", "doors": "doors"})
    schema = {"vin": pl.String, "link": pl.String, "doors": pl.Int8}
    return ci.Pipeline("acme", "us", [ci.Entity("stock", schema, "vin", [site, specs])])


class Service(Origin):
    """A lot whose cars are letters, and a decoder that knows nothing of the `unknown` and fails on the `failing`."""

    def __init__(self, folder):
        super().__init__({"/cars": self._cars, "/decode": self._decode})
        self.folder, self.store, self.asked = folder, ci.Store(folder), []
        self.unknown = self.failing = self.listed = self.garbled = ""

    def _cars(self, _):
        return {"cars": [{"vin": vin, "link": f"page-{ord(vin)}"} for vin in self.listed], "total": len(self.listed)}

    def _decode(self, request):
        vins = [chr(int(one[5:])) if one[1:] else one.upper() for one in request.params["vins"].split(";")]
        self.asked += vins
        if set(vins) & set(self.failing):
            return Reply(status=500)
        found = [{"id": vin, "doors": "many" if vin in self.garbled else 4} for vin in vins if vin not in self.unknown]
        return {"found": found, "ok": not set(vins) & set(self.garbled)}

    def run(self, number, listed, pipeline=None, **how):
        """The keys that were asked about. `failed` then has the names of the checks that failed."""
        self.listed, self.asked = listed, []
        checks = run_day(pipeline or enriched(), self.folder, day(number), origin=self.url, **how)
        self.failed = {name for (_, name), check in checks.items() if not check.passed}
        return "".join(sorted(self.asked))

    def decoded(self, number):
        """The day's cars, in lower case those with no answer."""
        rows = self.store.scan(STOCK, day(number)).select("vin", "doors").collect().rows()
        return "".join(vin if doors else vin.lower() for vin, doors in rows)

    def footer(self, number, key=RAW):
        return Partitions(self.folder).footer(key, day(number))


@pytest.fixture
def lot(tmp_path):
    with Service(tmp_path / "store") as service:
        yield service


def test_each_key_is_asked_once_and_one_that_left_stays_gone(lot):
    lot.unknown = "C"
    assert (lot.run(1, "ABCD"), lot.decoded(1)) == ("ABCD", "ABcD")
    assert (lot.run(2, "BCDE"), lot.decoded(2)) == ("E", "BcDE")
    assert (lot.run(3, "BCDE"), lot.decoded(3), lot.failed) == ("", "BcDE", set())
    assert (lot.footer(3).rows, lot.footer(3).verdict, lot.footer(3, STOCK).verdict) == (0, "complete", "complete")
    assert lot.store.history(STOCK).filter("gone").collect().select("entity_id", "gone_on").rows() == [("A", day(2))]
    assert (lot.run(4, "ACE"), lot.decoded(4)) == ("", "AcE")


def test_the_function_is_given_one_row_for_each_new_key_and_is_not_called_for_none(lot):
    given = []

    def requests(cars):
        given.append(cars["link"].to_list())
        return in_threes(cars)

    for number, listed in enumerate(["AB", "ABC", "BC", "BC"], 1):
        lot.run(number, listed, enriched(requests))
    run_day(enriched(requests), lot.folder, day(2), from_raw=True)
    assert given == [["page-65", "page-66"], ["page-67"]]


@pytest.mark.parametrize(
    ("again", "listed", "asked", "later"),
    [(1, "ABCDEFG", "DEF", "H"), (2, "ABCEFGH", "EFH", "D")],
    ids=["today", "next"],
)
def test_only_a_failed_request_is_asked_again(lot, again, listed, asked, later):
    lot.failing = "E"
    assert (lot.run(1, "ABCDEFG"), lot.decoded(1)) == ("ABCDEFG", "ABCdefG")
    assert lot.failed == {"fetch_attempts", "completeness"}
    lot.failing = ""
    assert (lot.run(again, listed), lot.decoded(again), lot.failed) == (asked, listed, set())
    assert lot.footer(again, STOCK).verdict == "complete"
    assert (lot.run(3, "ADEH"), lot.decoded(3)) == (later, "ADEH")


def test_a_car_that_left_is_gone_although_the_enrichment_is_short(lot):
    lot.run(1, "ABCD")
    lot.failing = "E"
    lot.run(2, "BCDE")
    assert lot.store.history(STOCK).filter("gone").collect()["entity_id"].to_list() == ["A"]


@pytest.mark.parametrize(
    "spelling",
    [
        lambda row: {"params": {"vins": row["vin"].lower()}},
        lambda row: {"params": {"vins": row["link"]}},
        lambda row: {"params": {"vins": f"code-{ord(row['vin'])}", "sort": "A"}, "context": {"vin": row["vin"]}},
    ],
    ids=["in lower case", "by its link", "in the context"],
)
def test_a_request_is_known_by_any_sign_of_its_key(lot, spelling):
    pipeline = enriched(lambda cars: [ci.Request(f"{API}/decode", **spelling(row)) for row in cars.to_dicts()])
    lot.failing, lot.unknown = "B", "C"
    assert [lot.run(number, "ABC", pipeline) for number in (1, 2)] == ["ABC", "B"]
    assert lot.decoded(2) == "Abc"


def test_requests_that_show_no_key_answer_all_of_them_together(lot):
    def hidden(cars):
        return [ci.Request(f"{API}/decode", params={"vins": f"code-{ord(vin)}"}) for vin in cars["vin"]]

    lot.failing = "B"
    assert (lot.run(1, "ABC", enriched(hidden)), lot.decoded(1)) == ("ABC", "AbC")
    lot.failing = ""
    assert [lot.run(number, "ABC"[: 5 - number], enriched(hidden)) for number in (2, 3)] == ["ABC", ""]
    assert lot.decoded(3) == "AB"


def test_a_key_that_the_function_passes_over_is_offered_again(lot):
    pipeline = enriched(lambda cars: in_threes(cars.head(2)))
    assert (lot.run(1, "ABCDE", pipeline), lot.failed) == ("AB", set())
    assert lot.footer(1).raw.notes == ["no request names 3 keys, such as C"]
    assert [lot.run(number, "ABCDE", pipeline) for number in (2, 3, 4)] == ["CD", "E", ""]
    run_day(pipeline, lot.folder, day(1), from_raw=True)
    assert (lot.decoded(1), lot.footer(1).verdict) == ("ABcde", "complete")


def test_a_declared_empty_answer_is_remembered(lot):
    lot.failing, pipeline = "A", enriched(empty=500)
    assert [lot.run(number, "A", pipeline) for number in (1, 2)] == ["A", ""]
    assert (lot.decoded(2), lot.failed) == ("a", set())


def test_rejects_of_a_car_that_left_go_with_it(lot):
    lot.garbled = "A"
    lot.run(1, "ABC")
    assert lot.failed == {"rejects"}
    lot.run(2, "BC")
    assert lot.failed == set()


def test_days_are_rebuilt_in_any_order_with_no_network_and_no_index(lot, tmp_path):
    for number, (listed, lot.failing) in enumerate([("ABCD", "D"), ("BCDE", ""), ("ADE", "")], 1):
        lot.run(number, listed)
    before = [(lot.decoded(n), lot.footer(n, STOCK).fingerprint, lot.footer(n).verdict) for n in (1, 2, 3)]
    assert [one[::2] for one in before] == [("ABCd", "short"), ("BCDE", "complete"), ("ADE", "complete")]
    lot.asked = []
    for order in list(permutations((1, 2, 3)))[1::2]:
        for folder in ("acme/us/transformed", "acme/us/consolidated", "_answers"):
            shutil.rmtree(lot.folder / folder)
        for number in order:
            run_day(enriched(), lot.folder, day(number), from_raw=True)
        assert [(lot.decoded(n), lot.footer(n, STOCK).fingerprint, lot.footer(n).verdict) for n in (1, 2, 3)] == before
    assert not lot.asked


def test_an_answer_that_a_new_declaration_refuses_is_asked_again(lot):
    lot.garbled = "A"
    lot.run(1, "ABCD")
    lot.garbled = ""
    assert (lot.run(2, "ABCD", enriched(expect={"ok": True})), lot.decoded(2)) == ("ABC", "ABCD")


def test_explain_leads_to_the_original_response_also_once_its_day_is_replaced(lot):
    lot.run(1, "ABCD")
    lot.run(2, "BDE")
    first = lot.store.explain(STOCK, "D").fields["doors"].response
    assert (first.asset, first.row, first.path) == (RAW, 1, f"{RAW}/day={day(1)}/data.parquet")
    assert lot.footer(2, SPECS).tier.remembered == {str(day(n)): lot.footer(n).fingerprint for n in (1, 2)}
    lot.run(1, "DABC", refetch=True)
    told = lot.store.explain(STOCK, "D")
    assert told.fields["doors"].response.fetched_at == first.fetched_at
    assert told.body("doors").count(b'"id"') == 1


def test_a_refetch_asks_again_only_what_the_day_itself_asked(lot):
    lot.run(1, "AB")
    lot.run(2, "ABCD")
    assert lot.run(2, "ABCD") == ""
    assert (lot.run(2, "ABCD", refetch=True), lot.decoded(2)) == ("CD", "ABCD")
    lot.failing = "D"
    assert (lot.run(2, "BD", refetch=True), lot.decoded(2), lot.failed - {"drift"}) == ("D", "BD", set())


def test_a_day_that_was_removed_is_asked_again(lot):
    lot.run(1, "AB")
    lot.run(2, "ABC")
    shutil.rmtree(lot.folder / RAW / f"day={day(1)}")
    assert (lot.run(3, "ABC"), lot.decoded(3)) == ("AB", "ABC")
    run_day(enriched(), lot.folder, day(2), from_raw=True)
    assert lot.footer(2).raw.reasons == ["nothing was asked about 2 of its 3 keys"]


@pytest.mark.parametrize("where", [(remembering, "publish_better"), (answers.AnswerIndex, "record")], ids=str)
def test_a_run_that_dies_loses_no_answer(lot, monkeypatch, where):
    def die(*_, **__):
        raise KeyboardInterrupt

    lot.run(1, "A")
    with monkeypatch.context() as patch:
        patch.setattr(*where, die)
        with pytest.raises(KeyboardInterrupt):
            lot.run(2, "ABCDE")
    assert lot.asked == list("BCDE")
    number = 2 if where[0] is remembering else 3
    assert (lot.run(number, "ABCDE"), lot.decoded(number), lot.failed - {"drift"}) == ("", "ABCDE", set())


def test_without_its_credentials_it_still_has_its_answers(lot, monkeypatch):
    pipeline = enriched(auth=HeaderKey("x-key", "DECODER_KEY"))
    monkeypatch.setenv("DECODER_KEY", "generated-key")
    lot.run(1, "AB", pipeline)
    monkeypatch.delenv("DECODER_KEY")
    assert (lot.run(2, "AB", pipeline), lot.failed) == ("", set())
    assert (lot.run(3, "ABC", pipeline), lot.decoded(3)) == ("", "ABc")
    assert "DECODER_KEY" in lot.footer(3).raw.reasons[0]


def test_a_source_can_begin_and_cease_to_remember(lot):
    plain = enriched(remember=None)
    lot.run(1, "ABCD", plain)
    run_day(enriched(), lot.folder, day(1), from_raw=True)
    assert (lot.run(2, "BCDE"), lot.decoded(1), lot.decoded(2)) == ("E", "ABCD", "BCDE")
    assert lot.run(3, "BCDE", plain) == "BCDE"
    run_day(plain, lot.folder, day(2), from_raw=True)
    assert (lot.decoded(2), lot.footer(2).verdict) == ("BCDE", "complete")


def test_only_the_days_that_hold_an_answer_are_opened(lot, monkeypatch):
    for number, listed in enumerate(["AB", "CD", "EF", "GH", "IJ"], 1):
        lot.run(number, listed)
    opened, opening = Counter(), DiskBlobs.open
    monkeypatch.setattr(DiskBlobs, "open", lambda self, path: opened.update([path]) or opening(self, path))
    assert (lot.run(6, "CK"), lot.decoded(6)) == ("K", "CK")
    assert {number for number in range(1, 6) for path in opened if f"{RAW}/day={day(number)}" in path} == {2, 5}


def test_through_dagster_a_day_with_nothing_new_is_complete_and_passes_every_check(lot):
    lot.listed = "ABCD"
    for number in (1, 2):
        with time_machine.travel(f"{day(number)}T12:00Z"):
            report = materialize(enriched(), store=lot.folder, origin=lot.url)
            assert (report.ok, report.failed_checks, lot.store.status().ok) == (True, [], True)
    assert {one.completeness for one in report.assets.values()} == {"complete"}
    assert (report.assets[RAW].rows, report.assets[SPECS].rows, len(lot.asked)) == (0, 4, 4)
    assert materialize(enriched(), day=day(2), store=lot.folder, from_raw=True).assets == report.assets


def test_records_that_cannot_be_told_apart_are_refused_once_a_key_has_left(lot):
    pipeline = enriched()
    [stock] = pipeline.entities
    kinds = ci.Transform("decoder", stock.transforms[1].source, {"doors": "doors"})
    pipeline = replace(pipeline, entities=[stock, ci.Entity("kinds", {"doors": pl.Int8}, "doors", [kinds])])
    lot.run(1, "ABC", pipeline)
    with pytest.raises(DeclarationError, match="Give it the field 'vin'"):
        lot.run(2, "AB", pipeline)


def test_a_mistake_is_refused_when_it_is_declared():
    with pytest.raises(DeclarationError, match=r"names 'vim'.*'vin'"):
        enriched(remember="vim")
    with pytest.raises(DeclarationError, match="a transform in after="):
        ci.Source("decoder", in_threes, after=[source()], remember="vin")
    with pytest.raises(DeclarationError, match="Name its transform"):
        ci.Source("more", in_threes, after=[enriched().sources[1]])


def test_a_run_does_not_fail_for_its_one_request_while_it_has_earlier_answers(lot):
    lot.run(1, "ABCD")
    lot.listed, lot.failing = "ABCDE", "E"
    report = materialize(enriched(), store=lot.folder, origin=lot.url)
    assert report.ok
    assert "earlier answers for 4 keys" in report.failed_checks[0].summary


def test_keys_that_are_numbers_repeat_and_have_answers_of_several_pages(tmp_path):
    site = ci.Transform("site", source(), {"vin": "vin", "dealer": "dealer"})
    hours = ci.Source(
        "hours",
        lambda cars: [ci.Request(f"{API}/hours", params={"dealer": one}) for one in cars["dealer"]],
        after=[site],
        remember="dealer",
        paging=ci.PageNumber("page"),
        records="days",
        total="total",
    )
    fields = {"dealer": "$request.params.dealer", "weekday": "name"}
    opening = ci.Entity(
        "opening", {"dealer": pl.Int64, "weekday": pl.String}, list(fields), [ci.Transform("site", hours, fields)]
    )
    stock = ci.Entity("stock", {"vin": pl.String, "dealer": pl.Int64}, "vin", [site])
    dealers, asked = [], []

    def answer(request):
        asked.append(int(request.params["dealer"]))
        return {"total": 2, "days": [{"name": name} for name in ("mon", "tue")[int(request.params["page"]) - 1 :][:1]]}

    def cars(_):
        return {"cars": [{"vin": f"V{n}", "dealer": one} for n, one in enumerate(dealers)]}

    with Origin({"/cars": cars, "/hours": answer}) as origin:
        for number, dealers[:] in enumerate([[1, 1, 2, None], [2, 12, 12, None]], 1):
            run_day(ci.Pipeline("acme", "us", [stock, opening]), tmp_path, day(number), origin=origin.url)
    assert sorted(asked) == [1, 1, 2, 2, 12, 12]
    found = ci.Store(tmp_path).scan("acme/us/consolidated/opening", day(2)).select(*fields).collect().rows()
    assert sorted(found) == [(2, "mon"), (2, "tue"), (12, "mon"), (12, "tue")]


def test_a_day_is_stale_once_its_source_remembers_or_an_answer_that_it_used_is_replaced(lot):
    def stale():
        staleness = Staleness(enriched(), Partitions(lot.folder))
        return [number for number in (1, 2, 3) if staleness.reason(day(number))]

    lot.run(1, "AB", enriched(remember=None))
    lot.run(2, "CD")
    lot.run(3, "CD")
    assert stale() == [1]
    run_day(enriched(), lot.folder, day(1), from_raw=True)
    lot.run(2, "CD", refetch=True)
    assert stale() == [3]
    run_day(enriched(), lot.folder, day(3), from_raw=True)
    assert stale() == []


def test_a_record_that_nobody_asked_about_is_left_out_and_told_once(lot):
    pipeline = enriched(fields={"vin": ci.path("id").str.replace("B", "Z"), "doors": "doors"})
    lot.run(1, "ABC", pipeline)
    assert (lot.decoded(1), lot.store.rejects(SPECS).collect()["text"].to_list()) == ("AbC", ["Z"])
    assert (lot.run(2, "ABC", pipeline), lot.decoded(2), lot.failed) == ("", "AbC", set())


def test_a_number_that_every_request_holds_is_a_key_only_where_it_stands_again():
    requests = [ci.Request(f"{API}/dealers/{number}", params={"v": 1}) for number in (1, 2, 12)]
    queries = make_queries(requests, source().pager)
    asked = attribute(queries, [pl.DataFrame({"dealer": [1, 2, 12]})], "dealer")
    assert asked == {key: (query.id,) for key, query in zip(["1", "2", "12"], queries, strict=True)}


def test_it_works_on_s3(lot, s3_store):
    lot.folder, lot.store = s3_store, ci.Store(s3_store)
    assert [lot.run(1, "ABC"), lot.run(2, "BCD"), lot.decoded(2)] == ["ABC", "D", "BCD"]
    assert b'"A"' in lot.store.explain(STOCK, "B").body("doors")
