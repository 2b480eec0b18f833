"""Sphinx's settings. Build the manual with `sphinx-build -W docs docs/_build`."""

import base64
import json
import re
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
nb_merge_streams = True

default_role = "py:obj"
toc_object_entries_show_parents = "hide"
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
autosummary_generate = False
napoleon_use_param = False

# Sphinx reads only below this folder, while the pages' links must also work in the repository.
shutil.rmtree(DOCS / "examples", ignore_errors=True)
shutil.copytree(DOCS.parent / "examples", DOCS / "examples")


# A line that is only such a link shows that figure of the notebook, with its text as a caption.
FIGURE_LINK = re.compile(r'^\[(.+)\]\(\.\./examples/(\w+)\.ipynb "figure (\d+)"\)$', re.MULTILINE)


def embedded_figure(link):
    """Write a notebook's figure beside its copy, and return the directive that shows it."""
    caption, name, number = link.groups()
    cells = json.loads((DOCS / "examples" / f"{name}.ipynb").read_bytes())["cells"]
    outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    image = [one["image/png"] for one in outputs if "image/png" in one][int(number) - 1]
    path = f"examples/{name}-{number}.png"
    (DOCS / path).write_bytes(base64.b64decode("".join(image)))
    return f"~~~{{figure}} {path}\n\n{caption} [See the notebook.](examples/{name}.ipynb)\n~~~"


def link_to_copies(app, name, source):
    text = FIGURE_LINK.sub(embedded_figure, source[0])
    source[0] = text.replace("](../examples/", "](examples/")


def setup(app):
    app.connect("source-read", link_to_copies)
