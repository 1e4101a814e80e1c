"""Everything that the agent scripts share and no paper would state."""

import os

# OpenMP reads this once, as torch loads, which is why the scripts import this package first.
# By default its idle threads spin for milliseconds: they starve the emulators, and any other
# busy process.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
