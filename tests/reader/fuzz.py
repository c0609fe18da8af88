"""Mutates the seeds below and checks each result against the model and `json`: `make fuzz ARGS="--seconds 1200"`.

The cases run in a child process, under the sanitizers and on both paths. The child writes each case down before it
runs it, so that the case outlives a crash or a hang.
"""

import argparse
import ast
import faulthandler
import random
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from columnar_ingest.reader.kernel import ANY_DEPTH
from tests.reader import compare, generate, model, sanitizers

CENTRES = b"""{"total": 1, "centres": {"north": {"name": "Lyon", "cars": [{"dealer": {"number": 7},
"images": ["a", "b", "c"], "prices": [{"type": "net", "amount": 1}, {"type": "list", "amount": 19.90}],
"options": [{"code": "X"}, {}], "offers": {"6": {"price": 1e3}, "7": {"price": 2}}, "key.with.dots": true}]}}}"""
SEEDS = (
    CENTRES,
    b'{"status":"OK","result":{"total":3,"cars":[{"vin":"JTDKARFU0L3100001","msrp":"\xe2\x82\xac30,000"},null,{},{}]}}',
    b'\xef\xbb\xbf [{"id":1,"id":2,"\\u0069d":3,"a":""},{"id":"2","a":{"id":"a","2":[[1],[2,null]]}},"",7]\r\n',
    b'{"k":"b","l":[{"k":"a","a":{"a":1,"b":2}},{"k":"\\u0062","a":{"b":[true]},"b":null}],"b":{"a":[],"b":{}}}',
    b'{"id":1,"title":"Mug"}\n{"id":2,"title":"two\nlines"}\r\n\n{"id":3,"title":"cut\n{"id":4} x\n[5]\n',
    b"[\n" * 24 + b"1,\n" * 8,
    b"[%b]" % b",".join(generate.BARE),
    b'["%b"]' % b'","'.join(generate.ESCAPES),
    b"{%b}" % b",".join(b'"%b":"0123456789abc%b"' % (text, text) for text in generate.UTF8 + generate.NOT_UTF8),
    b'[{"a":["%b"]}]' % ("é€😀x" * 52).encode(),
    b'{"a":[' * 8 + b"0" + b"]}" * 8,
)
_POOL = 500
_MUTANTS = 16
_LONGEST = 2000
_MOST_CONTAINERS = 100  # the model recurses
_HANG = 60


def cases(chance):
    """A case is many mutants of one document, and paths that fit it. Valid mutants join the pool, so changes add up."""
    pool = list(SEEDS)
    while True:
        parent = chance.choice(SEEDS if chance.randrange(4) == 0 else pool)
        bodies = [_mutant(chance, parent, chance.choice(pool)) for _ in range(_MUTANTS)]
        pool += [body for body in bodies if not model.parsed(body).fault][:3]
        while len(pool) > _POOL:
            pool.pop(chance.randrange(len(pool)))
        request = chance.choice(SEEDS[:2])
        nesting = chance.choice((ANY_DEPTH, ANY_DEPTH, ANY_DEPTH, chance.randrange(6)))
        yield bodies, b'{"json":%b}' % request, nesting, *generate.questions(chance, parent, request)


def check(case):
    """Returns what there was to compare."""
    bodies, request, nesting, records, ids, fields = case
    for portable in (False, True):
        counts = Counter(cases=1, documents=len(bodies))
        with compare.reading(portable=portable):
            for body in bodies:
                counts["refused"] += compare.check_document(body, nesting) is not None
                counts["values"] += compare.check_path(body, records, ids, nesting)
                compare.check_lines(body, nesting)
            counts["rows"] = compare.check_columns(bodies, [request] * len(bodies), records, fields)
    assert sanitizers.counter("blocks_held").value == 0
    return counts


def _mutant(chance, body, other):
    for _ in range(chance.choice((1, 1, 2, 4))):
        changed = chance.choice((generate.damaged, generate.grafted))(chance, body, other)
        if len(changed) <= _LONGEST and changed.count(b"[") + changed.count(b"{") <= _MOST_CONTAINERS:
            body = changed
    return body


def _run(arguments):
    sanitizers.load_if_asked()
    replayed = arguments.replay and [ast.literal_eval(arguments.replay.read_text())]
    counts, start, reported = Counter(), time.monotonic(), 0
    for case in replayed or cases(random.Random(arguments.seed)):
        arguments.current.write_text(ascii(case))
        faulthandler.dump_traceback_later(_HANG, exit=True)
        counts.update(check(case))
        elapsed = time.monotonic() - start
        is_last = replayed or elapsed >= arguments.seconds
        if is_last or elapsed >= reported + 60:
            reported = elapsed
            print(f"{elapsed:.0f} s:", ", ".join(f"{count:,} {name}" for name, count in counts.items()), flush=True)
        if is_last:
            break
    faulthandler.cancel_dump_traceback_later()
    return 0


def main(argv=None):
    parser = argparse.ArgumentParser(prog="make fuzz", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=secrets.randbits(32))
    parser.add_argument("--failures", type=Path, default=Path("build/fuzz"), help="where a failing case is saved")
    parser.add_argument("--replay", type=Path, help="run only this saved case")
    parser.add_argument("--current", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args(argv)
    if arguments.current:
        return _run(arguments)
    if not sanitizers.are_available():
        parser.error(sanitizers.NEEDS)
    print(f"Seed {arguments.seed}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        current = Path(folder, "case")
        command = [sys.executable, "-m", "tests.reader.fuzz", f"--current={current}"]
        command += [f"--seconds={arguments.seconds}", f"--seed={arguments.seed}"]
        command += [f"--replay={arguments.replay.resolve()}"] if arguments.replay else []
        if subprocess.run(command, cwd=sanitizers.ROOT, env=sanitizers.build(Path(folder))).returncode == 0:
            print("No failure.")
            return 0
        if current.exists():
            arguments.failures.mkdir(parents=True, exist_ok=True)
            saved = shutil.copy(current, arguments.failures / f"{arguments.seed}.txt")
            print(f'Failed. To run that case again: make fuzz ARGS="--replay {saved}"')
    return 1


if __name__ == "__main__":
    sys.exit(main())
