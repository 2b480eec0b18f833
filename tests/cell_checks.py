"""What makes a combination work. No check compiles a model or runs a sampler."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from cells import DOMAINS, GROUPS, OTHER_PIECES, PIECES, RESPONSE, ROWS, VALUES, as_frame
from pymc.backends.arviz import find_constants, find_observations
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph.replace import graph_replace
from scipy.stats import multivariate_normal, norm
from support import PYTHON, at_centre, logp_and_gradient

import pymc_bnp as bnp
from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.domains.frequencies import SpectralBasis
from pymc_bnp.processes.additive import formula_of
from pymc_bnp.processes.covariance import as_process
from pymc_bnp.solvers.basis.solver import BasisExpansion
from pymc_bnp.solvers.deep.bound import GAP
from pymc_bnp.solvers.marginalized import Marginalized
from pymc_bnp.solvers.outputs.expansion import CorrelatedExpansion
from pymc_bnp.solvers.separable.expansion import SeparableExpansion

_SMOOTH = ("SqExp()", "Heat()")
_SDS, _R = np.exp(VALUES["ratio"] * np.array([1, -1]) / np.sqrt(2)), 2 * VALUES["partial"] - 1
_BETWEEN_OUTPUTS = {
    "Latent(outputs=)": np.eye(2),
    "Latent(correlated=)": np.outer(_SDS, _SDS) * [[1, _R], [_R, 1]],
}


def _hyperparameter(rv):
    shape, word = rv.shape.eval(**PYTHON) if rv.ndim else (), rv.name.split("_")[-1]
    if word == "frame":
        return np.eye(shape[0])
    return np.full(shape, VALUES.get(word, 1), rv.dtype)


class Point:
    """A cell's model at one value of every variable, with the hyperparameters at `VALUES`."""

    def __init__(self, cell, model):
        self.cell, self.model, self.coefficients = cell, model, model[f"{cell.name}_coef"]
        self.expansion = self.coefficients.owner.op.field.expansion
        self.is_integrated = isinstance(self.expansion, Marginalized)
        others = [rv for rv in model.free_RVs if rv is not self.coefficients]
        self.values = {rv.name: _hyperparameter(rv) for rv in others}
        for dimension in (name for name in self.values if name.endswith("_dimension")):
            self.values[dimension] += DOMAINS[cell.domain].ndim - 1
        self.normals = np.random.default_rng(0).normal(size=self.expansion.size)
        self.u = self.normals + (
            self.expansion.key_of(self.expansion.data_of(0)) if self.is_integrated else 0
        )
        self.stand_in = self.coefficients.type()

    @property
    def evidence_tolerance(self):
        """For each row. A deep process takes inducing points only until its gap is closed."""
        return (
            GAP / ROWS if (self.cell.process, self.cell.solver) == ("Deep()", "inducing") else 1e-6
        )

    def graph(self, tensor):
        """Return it as a function of `stand_in` for the coefficients."""
        given = {self.model[name]: pt.constant(value) for name, value in self.values.items()}
        return graph_replace(tensor, given | {self.coefficients: self.stand_in}, strict=False)

    @property
    def f(self):
        return self.graph(self.model["f"] if "f" in self.model else self.model["y"].owner.inputs[1])

    def evaluate(self, tensor):
        return interpret([self.stand_in], [tensor])(self.u)[0]

    def tree(self, coefficients=None):
        """Return one draw, or one for each row of `coefficients`."""
        u = np.atleast_2d(self.u if coefficients is None else coefficients)
        draws = {name: np.broadcast_to(v, (1, len(u), *v.shape)) for name, v in self.values.items()}
        if "f_loadings" in self.model:
            draws["f_loadings"] = self.evaluate(self.graph(self.model["f_loadings"]))[None, None]
        groups = {"posterior": draws | {self.coefficients.name: u[None]}}
        groups |= {"constant_data": find_constants(self.model)}
        return az.from_dict(groups | {"observed_data": find_observations(self.model)})

    def predict(self, x, idata=None, **options):
        options = ({"by": 0} if "by=" in self.cell.piece else {}) | options
        x = as_frame(x) if "formula" in self.cell.piece else x
        return bnp.predict(idata or self.tree(), self.cell.name, x, model=self.model, **options)

    def logp(self, names=None, **options):
        """Return the inputs, the graph and the point of a density with no change of variable."""
        model = remove_value_transforms(self.model)
        logp = model.logp(names and [model[name] for name in names], **options)
        values = self.values | {self.coefficients.name: self.u}
        return (
            model.value_vars,
            logp,
            [values[one.name].astype(one.dtype) for one in model.value_vars],
        )

    def density(self, names=None, **options):
        inputs, logp, values = self.logp(names, **options)
        return interpret(inputs, logp if isinstance(logp, list) else [logp])(*values)[0]


def _share_of_constant(cell):
    """Return a smooth process's mean correlation on a closed manifold, which centring removes."""
    if cell.process not in _SMOOTH or cell.domain not in ("Circle", "Torus", "Sphere"):
        return 0.0
    nodes, weights = DOMAINS[cell.domain].nodes, None
    if cell.domain == "Sphere":
        heights, weights = np.polynomial.legendre.leggauss(60)
        nodes = np.c_[0 * heights, np.degrees(np.arcsin(heights))]
    origin = [[0.0, 90.0]] if cell.domain == "Sphere" else nodes[:1]
    [row] = cell.make_process(fixed=True).covariance(origin, nodes)
    return np.average(row, weights=weights) / VALUES["scale"] ** 2


def prior_covariance(cell, x, is_centred=False):
    """From a process that no solver has seen, with a `Regression`'s level."""
    own = x if "given" in cell.piece else x[:, : cell.width]
    covariance = as_process(cell.make_process(fixed=True)).covariance(own)
    same = np.equal.outer(*[np.arange(len(x)) % 2] * 2)
    if cell.piece in _BETWEEN_OUTPUTS:
        return np.kron(covariance, _BETWEEN_OUTPUTS[cell.piece])
    if cell.piece == "PointProcess":
        return covariance + 3.0**2
    if "by=" in cell.piece or "Grouped" in cell.piece:
        covariance = covariance * same
    if "Varying" in cell.piece:
        covariance = covariance * np.outer(x[:, -1], x[:, -1])
    if "Effects" in cell.piece:
        covariance = covariance + VALUES["scale"] ** 2 * same
    if is_centred:
        projection = np.eye(len(x)) - 1 / len(x)
        covariance = projection @ covariance @ projection / (1 - _share_of_constant(cell))
    return covariance + 4 * RESPONSE.var() * cell.piece.startswith("Regression")


def _seen(point):
    """Return a tensor that the likelihood reads, some inputs, and the map from f there to it."""
    cell, response = point.cell, point.model["y"]
    if cell.piece == "SequenceModel":  # the first coefficient is the average of f
        x = DOMAINS[cell.domain].nodes
        return point.f[:1], x, np.full((1, len(x)), 1 / len(x))
    if cell.piece.startswith("LogisticGP"):  # the normaliser cancels between two observations
        pairs = np.eye(ROWS)[: ROWS // 2] - np.eye(ROWS)[ROWS // 2 :]
        terms = pm.logp(point.graph(response), point.model.rvs_to_values[response], warn_rvs=False)
        return pairs @ terms, cell.rows(cell.x, cell.y), pairs
    if cell.piece == "PointProcess":
        nodes = point.coefficients.owner.op.record.cells.nodes
        some = np.linspace(0, len(nodes) - 1, ROWS).astype(int)
        return point.f[some], nodes[some].astype(cell.x.dtype), np.eye(ROWS)
    if cell.piece == "Survival":  # the baseline cancels between two subjects
        pairs = np.diff(np.eye(ROWS), axis=0)
        return pairs @ point.f, cell.x, pairs
    if cell.piece in _BETWEEN_OUTPUTS:
        return point.f.ravel(), cell.x, np.eye(2 * ROWS)
    return point.f, cell.x, np.eye(ROWS)


def law_error(point):
    """Check that `predict` gives the model's own f, and return how far its law is from the prior.

    That is the largest error in a covariance, over the largest variance. Where f is integrated
    out, it is the error in the log marginal likelihood, for each row.
    """
    cell, (seen, x, linear) = point.cell, _seen(point)
    formula = formula_of(point.coefficients.owner.op.field.process)
    is_centred = formula is not None and not formula.centred_later
    prior, cotangent = prior_covariance(cell, x, is_centred), pt.dvector()
    if point.is_integrated:
        law = multivariate_normal(cov=prior + VALUES["sigma"] ** 2 * np.eye(ROWS))
        expected = law.logpdf(RESPONSE - RESPONSE.mean()) + norm.logpdf(point.normals[0])
        error = abs(point.density(["y_coef", "y"]) - expected) / ROWS
    else:
        slope = interpret([point.stand_in, cotangent], [pt.grad(seen @ cotangent, point.stand_in)])
        root = np.array([slope(point.u, row)[0] for row in np.eye(len(linear))])
        error = np.abs(root @ root.T - linear @ prior @ linear.T).max() / prior.max()
    _check_prediction(point, seen, x, linear, prior.max() ** 0.5)
    return error


def _check_prediction(point, seen, x, linear, sd):
    cell = point.cell
    found = point.predict(x, **{"by": GROUPS} if "by=" in cell.piece else {}).values.ravel()
    found = np.log(found) if cell.piece.startswith(("LogisticGP", "PointProcess")) else found
    found = found - RESPONSE.mean() * cell.piece.startswith("Regression")
    # A sequence is compared by quadrature, and a density interpolates f.
    # The exact solver's jitter belongs to the whole log hazard, of which `predict` gives a term.
    tolerance = {"Sequence": 0.03, "Logistic": 2e-3, "Survival": 1e-3}.get(cell.piece[:8], 1e-5)
    np.testing.assert_allclose(linear @ found, point.evaluate(seen), atol=tolerance * sd)
    nodes = DOMAINS[cell.domain].nodes[40::31]
    assert np.isfinite(point.predict(cell.rows(nodes))).all()


def _check_monotone(point):
    """Its law is not Gaussian, and has tests of its own."""
    _check_prediction(point, *_seen(point), VALUES["scale"])
    steps = point.predict(DOMAINS[point.cell.domain].nodes).diff("point")
    assert (steps >= 0).all()
    assert (steps > 0).any()


def check_law(cell):
    """A basis leaves out the finest detail of a rough process, and more of it with more inputs."""
    point, inputs = Point(cell, cell.build()), DOMAINS[cell.domain].ndim + ("given" in cell.piece)
    if "Monotone" in cell.process:
        return _check_monotone(point)
    on_basis = BasisExpansion | SeparableExpansion | CorrelatedExpansion
    is_truncated = isinstance(point.expansion, on_basis)
    if cell.piece not in PIECES:  # whose finite terms put a smooth one on a basis too
        is_truncated |= any(isinstance(one, SpectralBasis) for one in point.expansion.bases_by_term)
    allowed = (0.01, 0.03)[inputs > 2] if is_truncated else point.evidence_tolerance
    solver = getattr(point.expansion, "rest", point.expansion).solver_name
    if solver == "sparse" and cell.domain != "Graph":
        allowed = 0.03
    elif cell.piece in OTHER_PIECES and solver == "vecchia":  # which have more rows than neighbours
        allowed = 0.01
    elif solver == "markov" and "SqExp(" in cell.process and not is_truncated:
        allowed = 1e-3  # the smooth term is on a basis beside it
    assert (error := law_error(point)) < allowed, error


def check_sampler_can_start(cell):
    """Run the pilot, and then what a sampler and a user would."""
    evaluate, start = logp_and_gradient(model := cell.build())
    assert all(np.isfinite(part).all() for part in evaluate(start))
    idata = at_centre(model)
    assert np.isfinite(bnp.predict(idata, cell.name, cell.rows(cell.x), model=model)).all()
    terms = pm.compute_log_likelihood(
        idata,
        var_names=[rv.name for rv in model.observed_RVs],
        model=model,
        progressbar=False,
        compile_kwargs=PYTHON,
    )
    count = model.dim_lengths["y_cell"].eval() if cell.piece == "PointProcess" else len(cell.y)
    assert np.isfinite(terms.log_likelihood["y"]).sum() == count
