"""Every type that saved draws hold: its tag, the version of its meaning, and its keys.

Tags and keys never change. A class may take any name, and a field too, as `key=field`. A change to
a type's keys, or to what its draws predict, raises its version and needs a migration.
"""

from dataclasses import dataclass, field
from typing import Any

from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.ambient import Ambient
from pymc_bnp.domains.bases import Legendre, ProductBasis, Waves
from pymc_bnp.domains.box import Box
from pymc_bnp.domains.cells import BoxCells, NodeCells
from pymc_bnp.domains.circle import Ring
from pymc_bnp.domains.columns import Column
from pymc_bnp.domains.conformal import ConformalMap
from pymc_bnp.domains.frequencies import SpectralBasis
from pymc_bnp.domains.graph import Areas, Network, NodeColumn
from pymc_bnp.domains.groups import GroupedSchema
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.domains.manifold import Eigenbasis
from pymc_bnp.domains.margins import Arc, Margin
from pymc_bnp.domains.panels import Panels
from pymc_bnp.domains.pinned import IntegratedLegendre, PinnedWaves
from pymc_bnp.domains.plateaus import Plateaus
from pymc_bnp.domains.point_cloud import Cloud
from pymc_bnp.domains.predictors import DerivedColumn, LabelColumn
from pymc_bnp.domains.spectra import Spectrum
from pymc_bnp.domains.sphere import Globe
from pymc_bnp.domains.subjects import SubjectSchema
from pymc_bnp.domains.timeline import Timeline
from pymc_bnp.domains.wavelets import Wavelets
from pymc_bnp.domains.windows import Window
from pymc_bnp.numerics.piecewise import Piecewise
from pymc_bnp.processes.additive import Additive
from pymc_bnp.processes.areal import BYM2, Besag
from pymc_bnp.processes.brownian import Brownian, RiemannLiouville
from pymc_bnp.processes.centred import Average, Centred
from pymc_bnp.processes.covariance import Covariance, Formula
from pymc_bnp.processes.deep.network import Wiring
from pymc_bnp.processes.deep.warped import Warped
from pymc_bnp.processes.fractional import FractionalBrownian
from pymc_bnp.processes.gaps import ShortenedGaps
from pymc_bnp.processes.grouped import Copies, Grouped
from pymc_bnp.processes.heat import Heat
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.processes.intrinsic import Intrinsic
from pymc_bnp.processes.linear import Linear
from pymc_bnp.processes.log_time import LogTime
from pymc_bnp.processes.matern import Matern
from pymc_bnp.processes.monotone import Monotone, MonotoneBasis
from pymc_bnp.processes.outputs import Outputs
from pymc_bnp.processes.parametric import Constant, Parametric
from pymc_bnp.processes.product import FactorBases, Product
from pymc_bnp.processes.selection import Projected, Selected, Sparse
from pymc_bnp.processes.series import Eigenseries, Series
from pymc_bnp.processes.sqexp import SqExp
from pymc_bnp.processes.stationary import Stationary
from pymc_bnp.processes.sum import Intercept, Sum
from pymc_bnp.processes.varying import Varying
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.deep.marginal import PivotedMarginal
from pymc_bnp.solvers.density.charts import ChartSpace, SphereSpace
from pymc_bnp.solvers.density.nodes import NodeSpace
from pymc_bnp.solvers.density.space import DensitySpace
from pymc_bnp.solvers.exact.marginal import ExactMarginal
from pymc_bnp.solvers.exact.solver import ExactExpansion
from pymc_bnp.solvers.field import Field
from pymc_bnp.solvers.inducing.marginal import InducingMarginal
from pymc_bnp.solvers.inducing.sequence import InducedSeries
from pymc_bnp.solvers.joint.cube import Cube
from pymc_bnp.solvers.joint.expansion import JointExpansion
from pymc_bnp.solvers.joint.space import JointSpace
from pymc_bnp.solvers.marginalized import Marginalized
from pymc_bnp.solvers.markov.solver import MarkovExpansion, MarkovMarginal
from pymc_bnp.solvers.mixed import MixedExpansion
from pymc_bnp.solvers.outputs.expansion import CorrelatedExpansion
from pymc_bnp.solvers.outputs.field import OutputsField
from pymc_bnp.solvers.selection.compression import Compression
from pymc_bnp.solvers.selection.marginal import CompressedMarginal
from pymc_bnp.solvers.selection.search import Fixed
from pymc_bnp.solvers.separable.expansion import SeparableExpansion
from pymc_bnp.solvers.sparse.expansion import SparseExpansion
from pymc_bnp.solvers.sparse.knots import KnotMargin
from pymc_bnp.solvers.sparse.margins import GraphMargin, GroupMargin
from pymc_bnp.solvers.sparse.prior import Grid
from pymc_bnp.solvers.vecchia.graph import Rule
from pymc_bnp.solvers.vecchia.latent import VecchiaExpansion
from pymc_bnp.solvers.vecchia.marginal import VecchiaMarginal
from pymc_bnp.solvers.vecchia.selecting import SelectingVecchia
from pymc_bnp.storage.records import (
    DensityRecord,
    IntegratedRecord,
    JointDensityRecord,
    LatentRecord,
    OutputsRecord,
    PointProcessRecord,
    RegressionRecord,
    Report,
    SequenceRecord,
    Structure,
    SummedRecord,
    SurvivalRecord,
)


@dataclass(frozen=True)
class SavedType:
    """`keys` are separated by spaces. `added` has what earlier versions mean by lacking one."""

    tag: str
    version: int
    cls: type[Storable]
    keys: str
    added: dict[str, Any] = field(default_factory=dict)

    @property
    def fields(self) -> dict[str, str]:
        """The field that each key holds."""
        return {key.split("=")[0]: key.split("=")[-1] for key in self.keys.split()}


_RESCALED = "domain active_dims bandwidth ls scale isotropic extrinsic timed"
_SELECTED = "domain active_dims bandwidth scale columns stretch"
_PROCESS = "domain active_dims"
_RECORD = "field coefficients inputs inputs_are_encoded fingerprint"
_BOX = "axes low span"
_GRID = "margins panels cell_points is_conditional"
_COLUMN = "position name kind origin zone levels role has_mixed_zones counts_clock_time"

SAVED_TYPES = [
    SavedType("input.column", 1, Column, _COLUMN),
    SavedType("input.nodes", 1, NodeColumn, _COLUMN),
    SavedType("input.derived", 1, DerivedColumn, f"{_COLUMN} steps text"),
    SavedType("input.labels", 1, LabelColumn, f"{_COLUMN} label_dtype is_open"),
    SavedType("input.table", 1, Schema, "columns width may_have_lost_names"),
    SavedType(
        "input.grouped_table",
        1,
        GroupedSchema,
        "columns width position name labels may_have_lost_names label_dtype",
    ),
    SavedType("input.subjects", 1, SubjectSchema, "columns width may_have_lost_names given"),
    SavedType("domain.timeline", 1, Timeline, "nodes floor ties plateaus"),
    SavedType("domain.timeline.plateaus", 1, Plateaus, "low high log_before log_after"),
    SavedType("domain.box", 1, Box, _BOX),
    SavedType("domain.ambient", 1, Ambient, f"{_BOX} filled space"),
    SavedType("domain.torus", 1, Ring, f"{_BOX} clocks is_truncated"),
    SavedType("domain.sphere", 1, Globe, f"{_BOX} is_truncated"),
    SavedType("domain.graph", 1, Network, f"{_BOX} values ends weights count wanted components"),
    SavedType("domain.areas", 1, Areas, f"{_BOX} ends weights count order"),
    SavedType("domain.point_cloud", 1, Cloud, f"{_BOX} values sites epsilon time reach components"),
    SavedType("basis.waves", 1, Waves, "frequency turns amplitude centre"),
    SavedType("basis.legendre", 1, Legendre, "size"),
    SavedType("basis.wavelets", 1, Wavelets, "name size"),
    SavedType("basis.integrated_legendre", 1, IntegratedLegendre, "leading count order"),
    SavedType("basis.pinned_waves", 1, PinnedWaves, "leading count"),
    SavedType("basis.tensor_product", 1, ProductBasis, "families index"),
    SavedType("basis.spectral", 1, SpectralBasis, "families index log_steps slowest top floor"),
    SavedType("basis.eigenfunctions", 1, Eigenbasis, "eigenvalues"),
    SavedType("basis.copies", 1, Copies, "basis count"),
    SavedType("basis.monotone", 1, MonotoneBasis, "basis"),
    SavedType("basis.factors", 1, FactorBases, "bases"),
    SavedType("table.piecewise", 1, Piecewise, "edges series"),
    SavedType("table.spectrum", 1, Spectrum, "logs"),
    SavedType("variable", 1, Stored, "name"),
    SavedType("process.squared_exponential", 1, SqExp, f"{_RESCALED} select dimension"),
    SavedType("process.matern", 1, Matern, f"{_RESCALED} nu"),
    SavedType("process.stationary", 1, Stationary, f"{_RESCALED} spectral_density"),
    SavedType("process.heat", 1, Heat, f"{_PROCESS} time scale"),
    SavedType("process.besag", 1, Besag, f"{_PROCESS} scale"),
    SavedType("process.bym2", 1, BYM2, f"{_PROCESS} scale share"),
    SavedType("process.series", 1, Series, f"{_PROCESS} alpha scale basis tails mixing"),
    SavedType("process.eigenseries", 1, Eigenseries, f"{_PROCESS} alpha scale basis tails mixing"),
    SavedType("process.brownian", 1, Brownian, f"{_PROCESS} integrated released scale"),
    SavedType(
        "process.riemann_liouville", 1, RiemannLiouville, f"{_PROCESS} alpha released scale degree"
    ),
    SavedType(
        "process.fractional_brownian", 1, FractionalBrownian, f"{_PROCESS} hurst released scale"
    ),
    SavedType("process.linear", 1, Linear, f"{_PROCESS} scale"),
    SavedType("process.constant", 1, Intercept, f"{_PROCESS} sd"),
    SavedType("process.sum", 1, Sum, f"{_PROCESS} parts"),
    SavedType("process.product", 1, Product, f"{_PROCESS} parts"),
    SavedType("process.shortened_gaps", 1, ShortenedGaps, f"{_PROCESS} parts knots"),
    SavedType("process.log_time", 1, LogTime, f"{_PROCESS} parts unit"),
    SavedType("process.grouped", 2, Grouped, f"{_PROCESS} parts count axis=by", {"axis": -1}),
    SavedType("process.outputs", 1, Outputs, f"{_PROCESS} parts count axis=by loadings"),
    SavedType("process.varying", 1, Varying, f"{_PROCESS} parts axis=weight unit"),
    SavedType("process.centred", 1, Centred, f"{_PROCESS} parts average"),
    SavedType("process.centred.average", 1, Average, "axes nodes shares"),
    SavedType("process.monotone", 1, Monotone, f"{_PROCESS} parts increasing ends average"),
    SavedType("process.random_constant", 1, Constant, f"{_PROCESS} scale"),
    SavedType("process.parametric", 1, Parametric, f"{_PROCESS} scale labels readings loadings"),
    SavedType(
        "process.formula", 1, Additive, f"{_PROCESS} parts order labels offsets centred_later"
    ),
    SavedType(
        "process.intrinsic",
        2,
        Intrinsic,
        f"{_PROCESS} parts places has_constant",
        {"has_constant": True},
    ),
    SavedType("process.relevance", 1, Selected, _SELECTED),
    SavedType("process.pattern", 1, Sparse, f"{_SELECTED} pattern"),
    SavedType("process.subspace", 1, Projected, f"{_SELECTED} frame dimension"),
    SavedType(
        "process.deep",
        1,
        Warped,
        f"{_SELECTED} network clip knots reach extent coupling hidden pattern",
    ),
    SavedType("process.deep.network", 1, Wiring, "layers width inputs skip"),
    SavedType("process.pymc", 1, Covariance, f"{_PROCESS} formula parameters width"),
    SavedType("process.pymc.graph", 1, Formula, ""),
    SavedType("function", 1, Field, "schema process expansion"),
    SavedType("function.outputs", 1, OutputsField, "schema process expansion labels units"),
    SavedType("solver.basis.correlated", 1, CorrelatedExpansion, "basis correlated"),
    SavedType("solver.basis", 1, BasisExpansion, "bases sites"),
    SavedType("solver.basis.inducing", 1, InducedSeries, "bases sites omitted"),
    SavedType("solver.separable", 1, SeparableExpansion, "rows basis"),
    SavedType("solver.joint", 1, JointExpansion, "cubes inputs root anchors"),
    SavedType("solver.joint.cube", 1, Cube, "ndim radius panels"),
    SavedType("solver.exact", 1, ExactExpansion, "sites jitter"),
    SavedType("solver.markov", 1, MarkovExpansion, "sites loading"),
    SavedType("solver.vecchia", 1, VecchiaExpansion, "rule sites members nuggets"),
    SavedType("solver.vecchia.neighbors", 1, Rule, "neighbors metric degree damps_paths"),
    SavedType("solver.sparse", 2, SparseExpansion, "grids rows skew", {"skew": 0.0}),
    SavedType("solver.sparse.grid", 1, Grid, "term margins weights"),
    SavedType(
        "solver.sparse.knots",
        1,
        KnotMargin,
        "process learnt axes width is_grouped sites count "
        "is_alone neighbors=given_neighbors fineness",
    ),
    SavedType("solver.sparse.graph", 1, GraphMargin, "process root"),
    SavedType("solver.sparse.groups", 1, GroupMargin, "axis count"),
    SavedType("solver.mixed", 1, MixedExpansion, "basis rest on_basis on_rest"),
    SavedType("solver.marginalized", 1, Marginalized, "method rho key_count"),
    SavedType("marginal.exact", 1, ExactMarginal, "jitter"),
    SavedType("marginal.markov", 1, MarkovMarginal, ""),
    SavedType("marginal.vecchia", 1, VecchiaMarginal, "rule"),
    SavedType("marginal.inducing", 1, InducingMarginal, "anchors mixing"),
    SavedType("marginal.pivoted", 1, PivotedMarginal, "size is_dense"),
    SavedType(
        "marginal.compressed", 1, CompressedMarginal, "fixed checksum start compression sizes"
    ),
    SavedType("marginal.selecting", 1, SelectingVecchia, "fixed checksum start mapping neighbors"),
    SavedType("selection.fixed", 1, Fixed, "bandwidth scale noise selection dimension width"),
    SavedType("selection.statistics", 1, Compression, "rows y root squares others log_jacobian"),
    SavedType("density.margin", 1, Margin, "low high base resolution=steps origin"),
    SavedType("density.arc", 1, Arc, "low high base resolution=steps origin"),
    SavedType("density.panels", 1, Panels, "edges"),
    SavedType("density.conformal_map", 1, ConformalMap, "centre"),
    SavedType("density.box", 1, DensitySpace, _GRID),
    SavedType("density.torus", 1, ChartSpace, _GRID),
    SavedType("density.sphere", 1, SphereSpace, f"{_GRID} zoom=conformal_map radius"),
    SavedType("density.joint", 1, JointSpace, f"{_GRID} root"),
    SavedType("density.nodes", 1, NodeSpace, "domain origin"),
    SavedType("cells.window", 1, Window, "low high wraps rings radius"),
    SavedType("cells.boxes", 1, BoxCells, "window edges depths indices shares"),
    SavedType("cells.nodes", 1, NodeCells, "space"),
    SavedType(
        "record.point_process",
        1,
        PointProcessRecord,
        f"{_RECORD} mean coordinates axes cells events events_are_encoded",
    ),
    SavedType("record.latent", 1, LatentRecord, _RECORD),
    SavedType("record.regression", 1, RegressionRecord, f"{_RECORD} mean sigma"),
    SavedType("record.marginalized", 1, IntegratedRecord, f"{_RECORD} mean sigma means sigmas"),
    SavedType("record.summed", 1, SummedRecord, f"{_RECORD} mean sigma response rows"),
    SavedType(
        "record.survival", 1, SurvivalRecord, f"{_RECORD} timeline log_rate event entry strata"
    ),
    SavedType("record.outputs", 1, OutputsRecord, f"{_RECORD} mean sigma present"),
    SavedType("record.sequence", 1, SequenceRecord, _RECORD),
    SavedType("record.density", 1, DensityRecord, f"{_RECORD} space"),
    SavedType("record.joint_density", 1, JointDensityRecord, f"{_RECORD} space"),
    SavedType(
        "record.pilot",
        3,
        Report,
        "information profiles structures degrees_of_freedom dispersion rougher",
        {"degrees_of_freedom": None, "dispersion": None, "rougher": None},
    ),
    SavedType("record.residuals", 2, Structure, "axes wavelengths nats is_cycle by", {"by": None}),
]
BY_TAG = {one.tag: one for one in SAVED_TYPES}
BY_CLASS = {one.cls: one for one in SAVED_TYPES}
assert len(BY_TAG) == len(BY_CLASS) == len(SAVED_TYPES), "a tag or a class is listed twice"
