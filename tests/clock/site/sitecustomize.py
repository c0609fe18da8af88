"""Python imports this as it starts, in each process that the tests start. It puts that process on their clock."""

import os
import sys
import time

if shift := os.environ.get("TESTS_CLOCK_SHIFT"):
    # time-machine imports these if it can. That is slow, and would hide what the product itself imports.
    optional = dict.fromkeys(["pytest", "dateutil"])
    sys.modules.update(optional)
    import time_machine

    for name in optional:
        del sys.modules[name]
    time_machine.travel(time.time() + float(shift)).start()
    time.time()  # the clock ticks from its first reading
