"""Read format 1, which held the names and fields that the classes had in release 0.1.

This file is frozen, but for the keys that format 2 gains.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pymc_bnp.domains.ewald import Ewald

_RESCALED = "domain active_dims bandwidth ls scale isotropic extrinsic timed"
_SELECTED = "domain active_dims bandwidth scale columns stretch"
_PROCESS = "domain active_dims"
_RECORD = "field coefficients inputs inputs_are_encoded"
_BOX = "axes low span"
_GRID = "margins panels cell_points is_conditional"
_COLUMN = "position name kind origin zone levels"

# Each class's tag in format 2, and its fields.
_CLASSES = {
    "Column": ("input.column", _COLUMN),
    "NodeColumn": ("input.nodes", _COLUMN),
    "Schema": ("input.table", "columns width"),
    "GroupedSchema": ("input.grouped_table", "columns width position name labels"),
    "Box": ("domain.box", _BOX),
    "Ambient": ("domain.ambient", f"{_BOX} filled space"),
    "Ring": ("domain.torus", _BOX),
    "Globe": ("domain.sphere", _BOX),
    "Network": ("domain.graph", f"{_BOX} values ends weights count wanted"),
    "Cloud": ("domain.point_cloud", f"{_BOX} values sites epsilon time reach"),
    "Waves": ("basis.waves", "frequency turns amplitude centre"),
    "Legendre": ("basis.legendre", "size"),
    "Wavelets": ("basis.wavelets", "name size"),
    "IntegratedLegendre": ("basis.integrated_legendre", "leading count order"),
    "PinnedWaves": ("basis.pinned_waves", "leading count"),
    "ProductBasis": ("basis.tensor_product", "families index"),
    "SpectralBasis": ("basis.spectral", "families index log_steps slowest top floor"),
    "Eigenbasis": ("basis.eigenfunctions", "eigenvalues"),
    "Copies": ("basis.copies", "basis count"),
    "Factors": ("basis.factors", "bases"),
    "Piecewise": ("table.piecewise", "edges series"),
    "Spectrum": ("table.spectrum", "logs"),
    "Stored": ("variable", "name"),
    "SqExp": ("process.squared_exponential", f"{_RESCALED} select dimension"),
    "Matern": ("process.matern", f"{_RESCALED} nu"),
    "Stationary": ("process.stationary", f"{_RESCALED} spectral_density"),
    "Heat": ("process.heat", f"{_PROCESS} time scale"),
    "Series": ("process.series", f"{_PROCESS} alpha scale basis tails mixing"),
    "Eigenseries": ("process.eigenseries", f"{_PROCESS} alpha scale basis tails mixing"),
    "Brownian": ("process.brownian", f"{_PROCESS} integrated released scale"),
    "RiemannLiouville": ("process.riemann_liouville", f"{_PROCESS} alpha released scale degree"),
    "FractionalBrownian": ("process.fractional_brownian", f"{_PROCESS} hurst released scale"),
    "Linear": ("process.linear", f"{_PROCESS} scale"),
    "Level": ("process.constant", f"{_PROCESS} sd"),
    "Sum": ("process.sum", f"{_PROCESS} parts"),
    "Product": ("process.product", f"{_PROCESS} parts"),
    "Grouped": ("process.grouped", f"{_PROCESS} parts count"),
    "Intrinsic": ("process.intrinsic", f"{_PROCESS} parts places"),
    "Selected": ("process.relevance", _SELECTED),
    "Sparse": ("process.pattern", f"{_SELECTED} pattern"),
    "Projected": ("process.subspace", f"{_SELECTED} frame dimension"),
    "Warped": (
        "process.deep",
        f"{_SELECTED} network clip knots reach extent coupling hidden pattern",
    ),
    "Wiring": ("process.deep.network", "layers width inputs skip"),
    "Covariance": ("process.pymc", f"{_PROCESS} formula parameters width"),
    "Formula": ("process.pymc.graph", ""),
    "Field": ("function", "schema process expansion"),
    "BasisExpansion": ("solver.basis", "bases sites"),
    "InducedSeries": ("solver.basis.inducing", "bases sites omitted"),
    "SeparableExpansion": ("solver.separable", "rows basis"),
    "ExactExpansion": ("solver.exact", "sites jitter"),
    "MarkovExpansion": ("solver.markov", "sites loading"),
    "VecchiaExpansion": ("solver.vecchia", "rule sites members nuggets"),
    "Rule": ("solver.vecchia.neighbors", "neighbors metric degree"),
    "Seeded": ("solver.marginalized", "method rho"),
    "ExactMarginal": ("marginal.exact", "jitter"),
    "MarkovMarginal": ("marginal.markov", ""),
    "VecchiaMarginal": ("marginal.vecchia", "rule"),
    "InducingMarginal": ("marginal.inducing", "anchors mixing"),
    "PivotedMarginal": ("marginal.pivoted", "size is_dense"),
    "Margin": ("density.margin", "low high base resolution origin"),
    "Arc": ("density.arc", "low high base resolution origin"),
    "Panels": ("density.panels", "edges"),
    "Zoom": ("density.conformal_map", "centre"),
    "DensitySpace": ("density.box", _GRID),
    "ChartSpace": ("density.torus", _GRID),
    "SphereSpace": ("density.sphere", f"{_GRID} zoom radius"),
    "NodeSpace": ("density.nodes", "domain origin"),
    "LatentRecord": ("record.latent", _RECORD),
    "RegressionRecord": ("record.regression", f"{_RECORD} mean sigma"),
    "IntegratedRecord": ("record.marginalized", f"{_RECORD} mean sigma means sigmas"),
    "SequenceRecord": ("record.sequence", _RECORD),
    "DensityRecord": ("record.density", f"{_RECORD} space"),
    "Report": ("record.pilot", "information profiles"),
}
# What format 2 added, with the values that keep the old meaning.
_PLAIN_COLUMN = {"role": None, "has_mixed_zones": False, "counts_clock_time": False}
_ADDED: dict[str, dict[str, Any]] = {
    "Column": _PLAIN_COLUMN,
    "NodeColumn": _PLAIN_COLUMN,
    "Schema": {"may_have_lost_names": False},
    "GroupedSchema": {"may_have_lost_names": False, "label_dtype": None},
    "Rule": {"damps_paths": False},
    "Report": {"structures": []},
    "Ring": {"clocks": [], "is_truncated": True},
    "Globe": {"is_truncated": True},
    "Network": {"components": None},
    "Cloud": {"components": None},
    "Seeded": {"key_count": 2**16},
    **{name: {"fingerprint": None} for name in _CLASSES if name.endswith("Record")},
}


def migrate(value: Any) -> Any:
    """Return the spec, in format 2, of parsed JSON."""
    if isinstance(value, list):
        return [migrate(one) for one in value]
    if not isinstance(value, dict):
        return value
    name = value.get("class")
    if name == "array":
        return np.array(value["values"], dtype=value["dtype"])
    if not isinstance(name, str):  # a user's label may be "class" too
        return {"mapping": {key: migrate(one) for key, one in value.items()}}
    fields = {key: migrate(one) for key, one in value["fields"].items()}
    if name == "VecchiaExpansion":  # the earliest files have none
        fields.setdefault("nuggets", 0.0)
    tag, keys = _CLASSES.get(name, (None, ""))
    if tag is None or set(keys.split()) != set(fields):
        return {"user_class": [None, name], "fields": fields}
    if name == "Field":
        _mark_domains(fields)
    return {"tag": tag, "version": 1, "fields": fields | _ADDED.get(name, {})}


def _mark_domains(field: dict[str, Any]) -> None:
    """Give longitude and latitude their roles, and leave truncation only where it has a meaning."""
    columns = field["schema"]["fields"]["columns"]
    has_basis = field["expansion"].get("tag", "").startswith("solver.basis")
    for spec in _nested(field["process"]):
        if spec.get("tag") == "domain.sphere":
            for axis, role in zip(spec["fields"]["axes"], ("longitude", "latitude"), strict=True):
                columns[axis]["fields"]["role"] = role
        if spec.get("tag") == "domain.ambient" and (space := spec["fields"]["space"]):
            _untruncate(space)
        elif has_basis:
            _untruncate(spec)


def _untruncate(spec: dict[str, Any]) -> None:
    """Draws that read no intrinsic covariance then still match their model, built again."""
    fields = spec.get("fields", {})
    if spec.get("tag") == "domain.sphere":
        fields["is_truncated"] = False
    elif spec.get("tag") == "domain.torus":
        fields["is_truncated"] = not Ewald(fields["span"]).is_affordable


def _nested(spec: Any) -> Iterator[dict[str, Any]]:
    if isinstance(spec, dict):
        yield spec
        for part in spec["fields" if "fields" in spec else "mapping"].values():
            yield from _nested(part)
