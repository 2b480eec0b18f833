"""Sphinx's settings. Build the manual with `sphinx-build -W docs docs/_build`."""

import shutil
import sys
from importlib import metadata
from pathlib import Path

DOCS = Path(__file__).resolve().parent
sys.path.insert(0, str(DOCS))

project = html_title = "pymc_bnp"
release = metadata.version("pymc-bnp")
extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "reference",
]
exclude_patterns = ["_build", "jupyter_execute"]

html_theme = "furo"
html_show_copyright = False
html_static_path = ["style"]
html_css_files = ["manual.css"]
smartquotes_action = "De"  # quotes stay straight, since many are Python strings
myst_heading_anchors = 3
nb_execution_mode = "off"  # the slow tests run the notebooks

default_role = "py:obj"
toc_object_entries_show_parents = "hide"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
autosummary_generate = False
napoleon_use_param = False

# Sphinx reads only below this folder, while the pages' links must also work in the repository.
shutil.rmtree(DOCS / "examples", ignore_errors=True)
shutil.copytree(DOCS.parent / "examples", DOCS / "examples")


def link_to_copies(app, name, source):
    source[0] = source[0].replace("](../examples/", "](examples/")


def setup(app):
    app.connect("source-read", link_to_copies)
