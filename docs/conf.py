"""Sphinx's settings. `build.py` runs Sphinx with them."""

from pygments.lexers import TextLexer
from sphinx.highlighting import lexers

project = html_title = "neurolingua"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = html_copy_source = False

myst_heading_anchors = 3
myst_enable_extensions = ["deflist"]
lexers["csv"] = TextLexer()

default_role = "py:obj"
add_module_names = False
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # the docstrings give the types, with shapes and units
# scikit-learn adds these methods to every estimator.
autodoc_default_options = {"exclude-members": "set_fit_request, set_score_request"}
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"
