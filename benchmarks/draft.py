"""Drafting from a generated capture of 200 MB, beside reading that file with Python's json."""

import argparse
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.measure import interleaved

# The records in one answer.
SHAPES = {"pages": 250, "tiny answers": 5, "one answer": 10**9}


def car(number: int) -> dict[str, Any]:
    return {
        "vin": f"KM8KMDAF0N{number:07}",
        "model": {"code": f"M{number % 40}", "name": f"Comet {number % 40}", "year": 2020 + number % 6},
        "dealer": {"id": f"D{number % 900}", "address": {"city": "Lyon 🦁", "zip": f"{number % 9000:05}"}},
        "price": f"${30_000 + number % 20_000:,}.00",
        "options": [{"code": f"O{n}", "name": f"Option {n}", "price": 100 * n} for n in range(number % 8)],
        "images": [f"https://cars.example/images/{number}/{n}.jpg" for n in range(4)],
    }


def write_capture(file: Path, megabytes: int, size: int) -> int:
    dump = partial(json.dumps, ensure_ascii=False)

    def entry(start: int, count: int) -> str:
        body = dump({"total": total, "cars": [car(number) for number in range(start, start + count)]})
        request = {"method": "GET", "url": f"https://cars.example/cars?offset={start}&limit={count}"}
        response = {"status": 200, "content": {"text": body}}
        return dump({"startedDateTime": "2026-03-01T12:00:00Z", "request": request, "response": response})

    total = sample = min(size, 1000)
    total = megabytes * 10**6 * sample // len(entry(100_000, sample).encode())
    size = min(size, total)
    with file.open("w", encoding="utf-8") as out:
        out.write('{"log": {"entries": [')
        out.writelines("," * bool(start) + entry(start, size) for start in range(0, total, size))
        out.write("]}}")
    return -(-total // size) * size


def ours(file: Path) -> Callable[[], Any]:
    from columnar_ingest.draft.exchanges import read_capture
    from columnar_ingest.draft.plan import make_plan
    from columnar_ingest.draft.writer import write_pipeline

    def work() -> Any:
        plan = make_plan(read_capture([file], "acme"))
        write_pipeline(plan, "acme", "us")
        return [(one.collection.rows, one.key.paths) for one in plan.entities]

    return work


def python(file: Path) -> Callable[[], Any]:
    def work() -> Any:
        entries = json.loads(file.read_bytes())["log"]["entries"]
        return sum(len(json.loads(entry["response"]["content"]["text"])["cars"]) for entry in entries)

    return work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    megabytes = parser.parse_args().megabytes
    for shape, size in SHAPES.items():
        with tempfile.TemporaryDirectory() as folder:
            rows = write_capture(file := Path(folder) / "capture.har", megabytes, size)
            found = interleaved(1, file, ours=ours, python=python)
            assert (found["ours"].result, found["python"].result) == ([(rows, ("vin",))], rows)
            ratio = found["ours"].seconds / found["python"].seconds
            print(f"{shape}, {file.stat().st_size / 1e6:.0f} MB: {found['ours']}; json {found['python']}; {ratio:.1f}x")
    print("target: under a minute, within 1 GB")


if __name__ == "__main__":
    main()
