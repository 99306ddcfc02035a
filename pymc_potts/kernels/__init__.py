"""Compiled inner loops. They check nothing: input is validated at the public boundary.

Most kernels begin with the arguments ``(layout, first, last)``, and work on the blocks from
``first`` up to ``last``; ``blocks.py`` shares those among threads. Slots, groups and blocks are
explained in ``graph/layout.py``, tables in ``tables.py``, states in ``states.py`` and lanes in
``simd.py``.
"""
