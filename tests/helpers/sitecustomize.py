"""Python runs this in each process that a test starts. It saves a quarter of a short one's time."""

import atexit
import gc

gc.set_threshold(200_000)  # importing torch makes many objects, and frees few
atexit.register(gc.freeze)
