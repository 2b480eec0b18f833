"""A user's direct subclass of `Process` gets each solver whose methods it defines."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytest
from formats.cases import Cauchy
from scipy import stats
from support import PYTHON, X, Y

import pymc_bnp as bnp
from pymc_bnp.domains.bases import ProductBasis, Waves
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.processes import protocols
from pymc_bnp.processes.forms import BasisRequest, RadialForm, StateBlock
from pymc_bnp.processes.grouped import Grouped
from pymc_bnp.solvers import Basis, Exact, Markov, Vecchia
from pymc_bnp.solvers.base import Observations, Target


@dataclass(frozen=True, eq=False)
class Exponential(bnp.Process):
    """scale² · exp(−|s − t|), with a state space and a radial form."""

    scale: object = None

    @property
    def hyperparameters(self):
        return {"scale": self.scale}

    def kernel(self, a, b, da=None, db=None):
        return self.scale**2 * np.exp(-np.abs(a - b.T))

    @property
    def state_block(self):
        return StateBlock(1, axis=0, origin=None)

    def dynamics(self):
        return 1.0, 2 * self.scale**2, 0.0

    @property
    def radial_form(self):
        return RadialForm(np.asarray, np.ones(1), self.scale**2, lambda r2: np.exp(-np.sqrt(r2)))


@dataclass(frozen=True, eq=False)
class Cosines(bnp.Process):
    """A cosine series whose standard deviations are scale · exp(−decay · k)."""

    decay: object = None
    scale: object = None

    roughness = "decay"

    @property
    def hyperparameters(self):
        return {"decay": self.decay, "scale": self.scale}

    def generous_basis(self, request):
        size = request.size or 30
        return ProductBasis([Waves.cosine(size)], np.arange(size)[:, None])

    def log_weights(self, basis):
        return np.log(self.scale) - self.decay * np.arange(basis.size)


class SizedCosines(Cosines):
    def trials(self, request):
        yield self.evolve(scale=1.0), self.generous_basis(request)

    def basis_for(self, request, plausible, information, tight):
        return self.generous_basis(BasisRequest(request.sites, size=11))


def placed(process, x=X):
    schema = Schema.read(x, process.selections)
    points = schema.encode(x)
    return process.place(schema, points), points


def regression(process, solver="auto"):
    with pm.Model() as model:
        bnp.Regression("y", process, X, observed=Y, mean=0, sigma=0.3, solver=solver)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("solver", [Exact(), Markov(), Vecchia()])
def test_a_users_process_has_its_marginal_likelihood_under_each_solver(solver):
    """Vecchia's is exact, up to its tables, when every earlier point is a neighbour."""
    x, y = X[:10], Y[:10]
    process, points = placed(Exponential(1.5), x)
    data = Observations(points, y, np.ones(len(y)))
    found = solver.expand(process, points, None).marginal.evidence(process, data, 0.0, 0.1)
    covariance = 1.5**2 * np.exp(-np.abs(x - x[:, None])) + 0.1 * np.eye(len(x))
    expected = stats.multivariate_normal(cov=covariance).logpdf(y)
    assert found.eval(**PYTHON) == pytest.approx(expected, abs=1e-4)


def test_a_users_basis_gets_the_default_features_and_refinement():
    process, points = placed(Cosines(0.5, 2.0))
    expansion, rng = Basis().expand(process, points, None), np.random.default_rng(0)
    found = expansion.paths([process] * 30, np.eye(30), Target(points), rng)
    k = np.arange(30)[:, None]
    cosines = np.where(k, np.sqrt(2), 1) * np.cos(np.pi * k * X / 10)
    np.testing.assert_allclose(found, 2 * np.exp(-0.5 * k) * cosines, atol=1e-12)
    assert process.finer_basis(*expansion.bases, 2).size == 60


@pytest.mark.parametrize(("kind", "size"), [(Cosines, 30), (SizedCosines, 11)])
def test_a_users_basis_is_sized_from_the_response_if_it_says_how(kind, size):
    assert len(regression(kind(0.5, 2.0)).coords["y_feature"]) == size


@pytest.mark.parametrize(
    ("complete", "method", "solver"),
    [
        (Cosines, "generous_basis", "basis"),
        (Cosines, "log_weights", "basis"),
        (SizedCosines, "trials", "basis"),
        (SizedCosines, "basis_for", "basis"),
        (Exponential, "dynamics", "markov"),
    ],
)
def test_a_method_that_goes_with_another_is_named_if_missing(complete, method, solver):
    inherited = vars(Exponential if complete is Exponential else Cosines)
    members = {name: one for name, one in (inherited | vars(complete)).items() if name[0] != "_"}
    del members[method]
    members["__annotations__"] = {"decay": object, "scale": object}
    kind = dataclass(frozen=True, eq=False)(type("Unfinished", (bnp.Process,), members))
    with pytest.raises(TypeError, match=f"Unfinished must define `{method}`"):
        regression(kind(0.5, 2.0), solver).logp()


@pytest.mark.parametrize("process", [Cauchy(), bnp.SqExp() + Cauchy(), bnp.SqExp() * Cauchy()])
def test_the_part_that_has_no_basis_is_named(process):
    with pytest.raises(TypeError, match="Cauchy must define `generous_basis`"):
        regression(process, "basis")


@pytest.mark.parametrize(
    ("process", "is_lean", "is_sized", "is_radial", "is_markov"),
    [
        (Cauchy(3, 1), False, False, False, False),
        (Exponential(1), False, False, True, True),
        (Cosines(1, 1), True, False, False, False),
        (SizedCosines(1, 1), True, True, False, False),
        (bnp.SqExp(3, 1), True, True, True, False),
        (bnp.Matern(1.5, 3, 1), False, False, True, True),
        (bnp.Matern(1.2, 3, 1), False, False, True, False),
    ],
)
def test_copies_for_groups_support_what_the_process_does(
    process, is_lean, is_sized, is_radial, is_markov
):
    process = placed(process)[0]
    assert bool(protocols.state_block(process)) == is_markov
    assert protocols.is_sized_by_response(process) == is_sized
    for one in (process, Grouped.wrap(process, 2)):
        assert protocols.has_lean_basis(one) == is_lean
        assert bool(protocols.radial_form(one)) == is_radial
