"""How long torch's idle threads spin before they sleep. This module imports no torch.

GNU's OpenMP spins for some milliseconds at the end of every operation. On a shared machine, the
thread that it waits for is often off its core for all of that time, so training crawls.
"""

import os

# Long enough to bridge the gap between two operations. `benchmarks.sharing` compares other counts.
SPIN_COUNT = 300


def limit_spinning() -> None:
    """Shorten the spin, unless the user has chosen. OpenMP reads this once, when torch loads."""
    if not (os.environ.get("OMP_WAIT_POLICY") or os.environ.get("GOMP_SPINCOUNT")):
        os.environ["GOMP_SPINCOUNT"] = str(SPIN_COUNT)
