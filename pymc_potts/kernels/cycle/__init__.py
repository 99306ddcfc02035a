"""The compiled part of the sampler's moves. Each is a routine, as ``calls.py`` explains.

A routine allocates nothing, so it is given its working arrays. An argument of type ``int`` that is
passed to ``run`` is a call. A number that changes between calls is an array of one value.
"""
