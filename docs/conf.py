"""Sphinx's settings. `build.py` runs Sphinx with them."""

from pygments.lexers import TextLexer
from sphinx.highlighting import lexers

project = html_title = "neurolingua"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = html_copy_source = False

smartquotes = False  # they would turn --help into a dash
myst_heading_anchors = 3
myst_enable_extensions = ["deflist"]
lexers["csv"] = TextLexer()

default_role = "py:obj"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # the docstrings give the types, with shapes and units
napoleon_custom_sections = [("Attributes", "params_style")]  # which allows several on a line
toc_object_entries_show_parents = "hide"
