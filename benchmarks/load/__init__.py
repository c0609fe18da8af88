"""The product sync beside its peers, on generated feeds. Each function checks the outputs, then returns times.

python -m benchmarks.load [--only copy|peers|cycle] [--products N] [--merchants N]
"""

from benchmarks.load.copy import against_copy
from benchmarks.load.cycle import hourly_cycle
from benchmarks.load.peers import against_peers

__all__ = ["against_copy", "against_peers", "hourly_cycle"]
