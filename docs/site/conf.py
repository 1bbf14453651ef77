"""Sphinx configuration. `build.py` collects the pages and runs Sphinx."""

import kernfill

project = "kernfill"
author = "The kernfill developers"
release = kernfill.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx_copybutton"]
myst_heading_anchors = 4  # the same anchors as on a git host
smartquotes = False  # Smart quotes would turn `--option` into a dash.
default_role = "py:obj"  # In a docstring, `name` is a link if it is public, and code otherwise.

autodoc_typehints = "none"  # The docstrings give the types in words.
add_module_names = False  # The results' modules are internal.
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

copybutton_exclude = ".linenos, .gp, .go"

html_theme = "furo"
html_title = f"kernfill {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False


def _skip_foreign(app, what, name, member, skip, options):
    """Skip members inherited from scikit-learn or Python, which document them."""
    function = getattr(member, "fget", member)
    return skip or not (getattr(function, "__module__", None) or "").startswith("kernfill")


def setup(app):
    app.connect("autodoc-skip-member", _skip_foreign)
