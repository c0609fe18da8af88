"""Each allocation fails in turn. Only the sanitized build can do that, so `test_sanitizers` runs this module."""

import itertools

import pytest

from tests.reader import compare, fuzz, sanitizers

FIELDS = ["$key", "$envelope.total", "$parent.name", "options[*].code", "offers.{dealer.number}.price", "dealer"]
ESCAPED = fuzz.CENTRES.replace(b"north", rb"n\u00f6rth, past twelve bytes")
QUESTIONS = {
    "values, records and ids": lambda: compare.check_path(fuzz.SEEDS[2], "[*]", ["id"]),
    "lines": lambda: compare.check_lines(fuzz.SEEDS[4]),
    "columns": lambda: compare.check_columns(
        [ESCAPED, b"[1,"], [b"{}"] * 2, "centres.*.cars", [(field, True) for field in FIELDS]
    ),
}
__test__ = sanitizers.are_loaded()


@pytest.mark.parametrize("question", QUESTIONS)
def test_running_out_of_memory_raises_and_leaks_nothing(question):
    left, held = sanitizers.counter("allocations_left"), sanitizers.counter("blocks_held")
    for allowed in itertools.count():
        left.value = allowed
        try:
            QUESTIONS[question]()
        except MemoryError:
            assert held.value == 0
        else:
            break
    unused, left.value = left.value, -1
    assert (unused, held.value) == (0, 0)
    assert allowed > 5
