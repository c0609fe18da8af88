import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import time_machine

from tests import clock

AT_IMPORT = datetime.now(UTC)
TELL_TIME = [sys.executable, "-c", "import time; time.sleep(0.5); print(time.time())"]


def test_the_clock_is_set_before_modules_are_imported_and_ticks():
    assert clock.START < AT_IMPORT < datetime.now(UTC) < clock.START + timedelta(hours=2)


def test_a_childs_child_reads_the_same_clock():
    before = time.time()
    told = subprocess.check_output([sys.executable, "-c", f"import subprocess; subprocess.run({TELL_TIME})"])
    assert before + 0.5 < float(told) < time.time()


def test_a_child_can_be_left_on_the_machines_clock():
    machine = time_machine.escape_hatch.time.time
    assert machine() < float(subprocess.check_output(TELL_TIME, env=clock.unshifted_environment())) < machine()
