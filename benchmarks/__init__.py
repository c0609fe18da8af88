"""Benchmarks on generated input. `python -m benchmarks` runs them all beside the peers."""

import sys
from pathlib import Path

# asv imports this folder alone. Its spawned processes must find it too, and `chaos` beside it.
sys.path.append(str(Path(__file__).resolve().parents[1]))
