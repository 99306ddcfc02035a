"""Sphinx settings."""

project = "pymc-potts"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["figures"]  # its tables are included by other pages
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 2
autodoc_typehints = "none"
napoleon_google_docstring = False
napoleon_use_ivar = True
