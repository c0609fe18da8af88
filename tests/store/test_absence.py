"""Which days are believed, by their sizes alone."""

import pytest

from columnar_ingest.store.absence import Size, weigh
from columnar_ingest.verdict import Verdict
from tests.lot import day

VERDICTS = {"s": Verdict.SHORT, "u": Verdict.UNKNOWN}


def believed(days, max_drift=0.3):
    """Each day is its rows, then `/` and those with no id, then `s` or `u` if it is not complete."""
    sizes = [
        Size(day(number), VERDICTS.get(text[-1], Verdict.COMPLETE), *map(int, text.rstrip("su").split("/")))
        for number, text in enumerate(days.split())
    ]
    return "".join("?" if weigh(one, sizes[:n], max_drift).doubts() else "+" for n, one in enumerate(sizes))


STORIES = {
    "ordinary days": ("200 190 215 160 205", "+++++"),
    "a dip": ("200 80 200 200", "+?++"),
    "an empty day": ("200 0 200", "+?+"),
    "two dips": ("200 80 80 200 80 80 200", "+??+??+"),
    "a lower level is believed on its third day": ("200 200 80 82 79 80 81", "++??+++"),
    "and a fall from it is doubted": ("200 80 80 80 30", "+??+?"),
    "a higher level likewise": ("200 500 500 500 500", "+??++"),
    "a spike": ("200 900 200", "+?+"),
    "lasting emptiness": ("200 0 0 0 0 200", "+??+++"),
    "a collapse is no level": ("800 400 200 100 100 100", "+????+"),
    "a steady decline": ("1000 900 810 729 656 590 531 478 430 387", "+" * 10),
    "steady growth": ("100 125 156 195 244 305 381 476 596", "+" * 9),
    "two large steps": ("100 100 100 75 55", "++++?"),
    "a tiny table": ("3 2 1 4 2", "+++++"),
    "a tiny table that is emptied": ("3 0", "+?"),
    "short days neither count nor interrupt": ("200 80 80s 80s 80 10s 80", "+?????+"),
    "a fall from a short first day": ("190s 80", "+?"),
    "growth from a short first day": ("20s 200", "++"),
    "a first complete day is compared with the imports, and the next with it": ("20u 200 200", "+?+"),
    "imports have their own levels": ("200u 80u 80u 80u", "+??+"),
    "a placeholder": ("100/1 99/1 98/1", "+++"),
    "one more without an id": ("100/1 100/2 100/1", "+?+"),
    "a lasting rise": ("100/1 100/3 100/3 100/3 100/3 100/4", "+??++?"),
    "a rise that goes on": ("100 100/1 100/2 100/3 100/4", "+????"),
    "a further rise on the third day": ("100 100/1 100/1 100/30", "+???"),
    "a key that has moved is never a level": ("100 100/100 100/100 100/100 100/99 100/99 100/99", "+??????"),
    "nor on the first day": ("100/100", "?"),
    "a key that moved after a short first day": ("90/1s 100/40", "+?"),
    "most rows have never had an id": ("100/70 100/70", "++"),
}


@pytest.mark.parametrize(("days", "expected"), STORIES.values(), ids=STORIES)
def test_a_day_is_believed_or_doubted(days, expected):
    assert believed(days) == expected


def test_the_entity_says_how_far_it_may_fall():
    assert (believed("200 80", 0.7), believed("200 170", 0.1)) == ("++", "+?")
