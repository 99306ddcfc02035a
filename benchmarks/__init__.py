"""Measurements of speed, memory and accuracy. Run them with ``make bench``."""

import os

for _name in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS":  # the peers get one thread too
    os.environ.setdefault(_name, "1")
