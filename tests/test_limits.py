"""Input past each stated limit is refused in little time and memory, by a message that names the setting.

Run as a module, this file is the child that meets every such input under a cap on its memory.
"""

import gzip
import json
import os
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import pytest

from columnar_ingest.errors import IngestError
from columnar_ingest.http import Cursor, Limits, fetch
from columnar_ingest.raw.har import read_har
from columnar_ingest.testing import Origin, faults
from tests.catalog.clients import helpers

MIB = 2**20
HEADROOM = 256 * MIB


def fetched(fault, **options):
    with Origin({"/": lambda request: {"items": [{"id": request.at}], "next": str(request.at)}}) as origin:
        origin.inject(fault, times=None)
        return list(fetch(origin.url + "/", records="items", **options).records())


def captured(content, **limits):
    Path("capture").write_bytes(content)
    return list(read_har(Path("capture"), Limits(**limits)))


def synced(fault, client="file", **settings):
    with Origin({"/*": {}}) as origin:
        origin.inject(fault, times=None)
        return helpers.synced(Path("store"), client, origin.url + "/", settings=settings)


def bomb(start, filling=b" "):
    """Four gigabytes in four megabytes."""
    return gzip.compress(start) + gzip.compress(filling * MIB) * 4096


ENTRY = b'{"log": {"entries": [{"comment": "'
DEEP = b"[" * 10**6 + b"]" * 10**6
WIDE = b"<rss><channel>%b</channel></rss>" % b"".join(b"<item><f%d>x</f%d></item>" % (n, n) for n in range(50_000))
MANY = gzip.compress(b"[%b{}]" % (b"{}," * 10**6))
CASES = {
    r"8,388,608 bytes.*Limits\(body=\)": lambda: fetched(faults.endless(), limits=Limits(body=8 * MIB)),
    r"500 times.*Limits\(inflation=\)": lambda: fetched(faults.gzip_bomb()),
    r"50 times.*Limits\(inflation=\)": lambda: fetched(faults.gzip_bomb(), limits=Limits(inflation=50)),
    r"200 levels.*Limits\(nesting=\)": lambda: fetched(faults.answer(DEEP)),
    r" 2 levels.*Limits\(nesting=\)": lambda: fetched(faults.delay(0), limits=Limits(nesting=2)),
    r"30 pages.*max_pages=": lambda: fetched(faults.delay(0), paging=Cursor("after", next="next"), max_pages=30),
    r"redirected more than 10": lambda: fetched(faults.redirect("/")),
    r"capture.*1,048,576 bytes": lambda: captured(bomb(ENTRY), body=MIB),
    r"capture.*500 times": lambda: captured(bomb(ENTRY)),
    r"capture.*500 times its size": lambda: captured(bomb(ENTRY, b"\\")),
    r"capture.*200 levels": lambda: captured(DEEP),
    r"8,388,608 bytes.*`max_bytes`": lambda: synced(faults.endless(), max_bytes=8 * MIB),
    r"9,437,184 bytes.*`max_bytes`": lambda: synced(faults.answer(bomb(b"id")), max_bytes=9 * MIB),
    r"500 times.*`max_inflation`": lambda: synced(faults.answer(bomb(b"id"))),
    r"50 times.*`max_inflation`": lambda: synced(faults.gzip_bomb(), max_inflation=50),
    r"20 levels.*`max_nesting`": lambda: synced(faults.answer(DEEP), "woocommerce", max_nesting=20),
    r"200 levels.*`max_nesting`": lambda: synced(faults.answer(DEEP)),
    r"100,000 records.*`max_records`": lambda: synced(faults.answer(MANY), max_records=100_000),
    r"1,000 different fields": lambda: synced(faults.answer(WIDE)),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    command = [sys.executable, "-m", "tests.test_limits", tmp_path_factory.mktemp("limits")]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize("message", CASES)
def test_input_past_a_limit_is_refused_under_a_memory_cap(refusals, message):
    assert re.search(message, refusals[message])


def refusal(case):
    """With too little memory to hold the input, and a generous allowance of CPU time after which the child dies."""
    in_use = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    for kind, cap in ((resource.RLIMIT_DATA, in_use + HEADROOM), (resource.RLIMIT_CPU, int(time.process_time()) + 10)):
        resource.setrlimit(kind, (cap, resource.getrlimit(kind)[1]))
    try:
        case()
    except (IngestError, MemoryError) as error:
        return repr(error)
    return "It was accepted."


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    # Libraries reserve memory as they start their threads, so that comes before the cap.
    synced(faults.answer("id,title,price\n1,Mug,2 EUR\n"))
    print(json.dumps({message: refusal(case) for message, case in CASES.items()}))
