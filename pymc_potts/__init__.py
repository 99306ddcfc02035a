"""Hidden Potts models for PyMC."""

import lazy_loader

# Names load on first use, so that fit_em starts without PyMC. They are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
