"""A Sphinx extension that writes the API reference from the package's `__all__` lists."""

import inspect
from collections import defaultdict
from pathlib import Path

import pymc_bnp as bnp

TITLES = {
    "models": "Model pieces",
    "processes": "Processes",
    "domains": "Domains",
    "hyperpriors": "Hyperpriors",
    "posterior": "After sampling",
    "solvers": "Solvers",
    "theory": "Theory",
    "inference": "Step methods",
}
# The classes' other methods serve the solvers.
METHODS = ("covariance", "draw", "from_edges", "projection")


def public_objects():
    """Return each public class and function, by its full name."""
    found = {}
    for module in (bnp, bnp.solvers, bnp.theory):
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def entry(name, value):
    if not inspect.isclass(value):
        return f".. autofunction:: {name}\n"
    methods = ", ".join(method for method in METHODS if method in vars(value))
    options = f"   :members: {methods}\n" if methods else ""
    return f".. autoclass:: {name}\n{options}"


def page(title, objects):
    summary = "".join(f"   ~{name.removeprefix('pymc_bnp.')}\n" for name in objects)
    entries = "\n".join(entry(name, value) for name, value in objects.items())
    return (
        f"{title}\n{'=' * len(title)}\n\nThe examples use :doc:`these data <../api>`.\n\n"
        ".. currentmodule:: pymc_bnp\n\n"
        f".. autosummary::\n   :signatures: none\n\n{summary}\n{entries}"
    )


def write_pages(app):
    """Write a page for each layer."""
    layers = defaultdict(dict)
    for name, value in public_objects().items():
        layers[value.__module__.split(".")[1]][name] = value
    folder = Path(app.srcdir) / "api"
    folder.mkdir(exist_ok=True)
    for layer, objects in layers.items():
        (folder / f"{layer}.rst").write_text(page(TITLES[layer], objects), encoding="utf-8")


def setup(app):
    app.connect("builder-inited", write_pages)
