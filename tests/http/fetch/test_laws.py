"""The query engine against a plain list, with no sockets."""

from array import array

from hypothesis import given, settings
from hypothesis import strategies as st

from columnar_ingest.http import Request
from columnar_ingest.http.evidence import PageEvidence
from columnar_ingest.http.judge import count_distinct
from columnar_ingest.http.options import FetchOptions
from columnar_ingest.http.queries import make_queries
from columnar_ingest.http.scheduler import walk_query
from tests.http.fetch.helpers import CURSOR, OFFSET, PAGES

pagings = st.sampled_from([OFFSET, PAGES, CURSOR])


def play(paging, count, size, stated, mishaps):
    """The verdict, the ids of each pass, and the records that were for sale throughout."""
    items, passes, number = list(range(count)), {}, 0
    steps = walk_query(make_queries([Request("https://cars.example")], paging)[0], FetchOptions(paging=paging))
    answers = None
    while True:
        try:
            wave = steps.send(answers)
        except StopIteration as end:
            return end.value[0], passes.values(), set(items)
        answers = []
        for place, wanted in wave:
            mishap, number = mishaps.get(number), number + 1
            if mishap == "sale" and items:
                items.pop(0)
            if mishap == "reorder":
                items.reverse()
            given = wanted.build().params
            start = (
                (int(given["page"]) - 1) * size if "page" in given else int(given.get("offset", given.get("cursor", 0)))
            )
            page = items[start : start + size][: {"empty": 0, "thin": 1}.get(mishap)]
            if mishap == "lost":
                answers += [] if wanted.optional else [PageEvidence(wanted.position, failure="500")]
                continue
            passes.setdefault(place.pass_number, set()).update(page)
            onward = start + size if paging is CURSOR and start + size < len(items) else None
            total = len(items) if stated else None
            answers.append(
                PageEvidence(wanted.position, len(page), array("q", page), 0, total, onward, onward is not None)
            )


@settings(max_examples=200)
@given(
    pagings,
    st.integers(0, 60),
    st.integers(2, 10),
    st.dictionaries(st.integers(0, 14), st.sampled_from(["sale", "reorder", "empty", "thin", "lost"]), max_size=4),
)
def test_with_a_total_complete_means_that_one_pass_had_every_record(paging, count, size, mishaps):
    result, passes, for_sale = play(paging, count, size, True, mishaps)
    assert result.verdict == "short" or any(for_sale <= ids for ids in passes)


@settings(max_examples=200)
@given(pagings, st.integers(0, 60), st.integers(2, 10), st.booleans(), st.integers(0, 10))
def test_one_passing_empty_page_never_loses_a_record_quietly(paging, count, size, stated, when):
    result, passes, for_sale = play(paging, count, size, stated, {when: "empty"})
    assert result.verdict == "complete"
    assert any(for_sale <= ids for ids in passes)


def test_many_ids_are_counted_like_few():
    assert count_distinct(array("q", [n // 2 - 5 for n in range(300_000)])) == 150_000
