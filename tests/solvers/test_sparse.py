"""The sparse solver, against dense algebra on each process's own kernel."""

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.pytensorf import rewrite_pregrad
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import applys_between
from scipy import stats
from support import (
    assert_mean,
    at_centre,
    central_differences,
    logp_and_gradient,
    on_flat_values,
    transported_draws,
)

import pymc_bnp as bnp
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.inference.fits import fit_of
from pymc_bnp.inference.pilot import Pilot
from pymc_bnp.inference.snapshot import Snapshot
from pymc_bnp.solvers import Sparse
from pymc_bnp.solvers.base import Target
from pymc_bnp.solvers.sparse.readout import Interpolate
from pymc_bnp.solvers.sparse.table import LatticeTable
from pymc_bnp.solvers.sparse.vague import EliminatingTransport

AREAS = bnp.Graph.from_edges([(0, 1), (1, 2), (0, 2), (2, 3), (4, 5)], range(7))
ALL = Sparse(neighbors=60)


def frame(count, seed=0, places=None):
    rng = np.random.default_rng(seed)
    a, b = rng.random((places or count, 2))[np.arange(count) % (places or count)].T
    columns = {"a": a, "b": b, "lon": 90 * a, "lat": 60 * b, "z": rng.normal(size=count)}
    labels = {"t": rng.choice([0.0, 1, 3, 4], count), "node": rng.integers(7, size=count)}
    return pd.DataFrame(columns | labels | {"g": rng.choice([*"uvw"], count)})


def plane(nu=1.5, ls=(0.3, 0.5), scale=1.3):
    return bnp.Matern(nu, ls=np.array(ls), scale=scale, active_dims=["a", "b"])


def time(nu):
    return bnp.Matern(nu, ls=2.0, scale=1.0, active_dims="t")


def areal(kind, **options):
    return kind(scale=0.8, domain=AREAS, active_dims="node", **options)


PROCESSES = {
    "plane": plane(1.0),
    "sum": plane(0.5) + time(0.5),
    "sphere": bnp.Matern(0.8, ls=0.4, scale=2.0, domain=bnp.Sphere()),
    "groups": bnp.Grouped(plane(), "g"),
    "varying": bnp.Varying(plane(), "z"),
    "markov time": time(0.5) * plane(),
    "smooth time": plane() * time(1.2),
    "random walk": plane() * bnp.Brownian(scale=1.0, active_dims="t"),
    "besag": areal(bnp.Besag),
    "bym2 by time": areal(bnp.BYM2, share=0.6) * time(0.5),
    "besag by group": bnp.Grouped(areal(bnp.Besag), "g"),
}


def placed(process, x, new=None):
    schema = Schema.read(x, process.selections)
    points = schema.encode(x)
    return process.place(schema, points), points, None if new is None else schema.encode(new)


class UnitNormals:
    """In place of a generator: the i-th draw's fresh normals are all zero but one."""

    def __init__(self, position):
        self.position, self.count = position, 0

    def standard_normal(self, shape):
        before, self.count = self.count, self.count + np.prod(shape)
        return 1.0 * (np.arange(before, self.count) == self.position).reshape(shape)


def implied_covariance(expansion, process, target):
    """Paths are linear in the coefficients and the fresh normals, so units give their root."""

    def path(u, normals):
        return expansion.paths([process], u[None], target, normals)[0]

    path(zeros := np.zeros(expansion.size), counter := UnitNormals(-1))
    rows = [path(unit, UnitNormals(-1)) for unit in np.eye(expansion.size)]
    rows += [path(zeros, UnitNormals(i)) for i in range(counter.count)]
    return np.transpose(rows) @ np.array(rows)


@pytest.mark.parametrize("key", PROCESSES)
def test_with_every_neighbour_the_prior_is_the_process(key):
    x, new = frame(14, places=6), frame(3, seed=1).assign(t=[2.0, 4.0, 5.0])
    process, points, further = placed(PROCESSES[key], x, new)
    expansion, both = ALL.expand(process, points, None), np.r_[points, further]
    found = implied_covariance(expansion, process, Target(both))
    np.testing.assert_allclose(found, process.kernel(both, both), atol=1e-5)

    readout, factor = expansion.readout(process, points), expansion.factor(process).eval()
    root = np.array([readout.run(unit, factor) for unit in np.eye(expansion.size)])
    np.testing.assert_allclose(root.T @ root, process.kernel(points, points), atol=1e-5)


def test_pointwise_draws_at_many_new_times_have_the_right_marginals():
    x, new = frame(14, places=5), frame(20, seed=1).assign(t=np.linspace(0.1, 5, 20))
    process, points, further = placed(PROCESSES["smooth time"], x, new)
    expansion = ALL.expand(process, points, None)
    found = implied_covariance(expansion, process, Target(further, joint=False))
    np.testing.assert_allclose(found.diagonal(), 1.3**2, atol=1e-5)


def test_draws_that_are_continued_together_have_the_covariance_of_the_process(monkeypatch):
    monkeypatch.setattr("pymc_bnp.solvers.sparse.paths._MANY_NEW", 0)

    def at(ls):
        return placed(plane(1.0, (ls, 0.5)), frame(10), frame(4, seed=1))

    _, points, further = at(0.3)
    learnt = at(0.3)[0].evolve(ls=pm.LogNormal.dist(shape=2))
    expansion, both = ALL.expand(learnt, points, None), np.r_[points[:2], further]
    draws, rng = [at(ls)[0] for ls in (0.3, 0.301, 0.9)] * 700, np.random.default_rng(0)
    found = expansion.paths(draws, rng.normal(size=(len(draws), 10)), Target(both), rng)
    for k, process in enumerate(draws[:3]):
        own = found[k::3]
        products = (own[:, None] * own[..., None]).reshape(1, len(own), -1)
        assert_mean(products, process.kernel(both, both).ravel())


@pytest.mark.slow
@pytest.mark.parametrize("key", ["plane", "smooth time"])
def test_a_derivative_has_the_covariance_of_the_process(key):
    process = {"plane": plane(2.0), "smooth time": plane(2.0) * time(1.2)}[key]
    process, points, further = placed(process, frame(10, places=5), frame(2, seed=1))
    orders = (1, 0, 0)[: points.shape[1]]
    target, expansion = Target(further, orders), ALL.expand(process, points, None)
    rng, count = np.random.default_rng(0), 400
    draws = expansion.paths(
        [process] * count, rng.normal(size=(count, expansion.size)), target, rng
    )
    ratios = draws.var(axis=0) / process.variance(further, orders)
    np.testing.assert_allclose(ratios, 1, atol=4 * np.sqrt(2 / count))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(-3, 3), min_size=1, max_size=4))
def test_a_table_is_close_to_its_function_and_has_its_own_gradient(arguments):
    def function(logs):
        return np.sin(np.array([1.0, 0.5]) * logs.sum())

    table, at, weights = LatticeTable(function, 0.1), np.array(arguments), np.array([2.0, -1.0])
    at = at + 0.01 * np.pi ** -np.arange(len(at))  # off the faces, where it has corners
    value = table.write(np.zeros(2), at)
    np.testing.assert_allclose(value, function(at), atol=(0.1 * len(at)) ** 2 / 8)
    slopes = central_differences(lambda one: table.write(np.zeros(2), one) @ weights, at, 1e-7)
    np.testing.assert_allclose(table.pullback(at, weights), slopes, atol=1e-6)


def learnt(key):
    def prior(median, **options):
        return pm.LogNormal.dist(np.log(median), 1.0 if key == "vague" else 0.3, **options)

    if key == "vague":
        return plane().evolve(scale=prior(1)) * time(0.5).evolve(ls=prior(2))
    if key == "plane":
        return bnp.Matern(
            prior(1.2), ls=prior(0.3, shape=2), scale=prior(1), active_dims=["a", "b"]
        )
    graph = bnp.BYM2(scale=prior(1), domain=AREAS, active_dims="node")
    return graph * bnp.Matern(0.5, ls=prior(2), scale=1.0, active_dims="t")


def counts(process, x, solver):
    with pm.Model() as model:
        f = bnp.Latent("f", process, x, solver=solver) + pm.Normal("intercept")
        pm.Poisson("y", pm.math.exp(f), observed=np.random.default_rng(0).poisson(3, len(x)))
    return model


@pytest.mark.slow
@pytest.mark.parametrize("key", ["plane", "vague", "graph"])
def test_the_transport_has_its_gradient_jacobian_and_inverse(key, monkeypatch):
    if key == "plane":  # as if there were many data
        monkeypatch.setattr("pymc_bnp.solvers.sparse.conditional._FEW_INFORMED", 0)
    model = counts(learnt(key), frame(24, places=8), Sparse(neighbors=4))
    assert isinstance(fit_of(model).blocks["f_coef"].conditional, EliminatingTransport) == (
        key == "vague"
    )
    evaluate, start = logp_and_gradient(model)
    point = start + 0.5 * np.random.default_rng(1).normal(size=len(start))
    expected = central_differences(lambda one: evaluate(one)[0], point, 1e-6)
    np.testing.assert_allclose(evaluate(point)[1], expected, rtol=1e-4, atol=1e-5)

    values = pm.math.concatenate(
        [one.ravel() for one in model.replace_rvs_by_values(model.free_RVs)]
    )
    constrain, _ = on_flat_values(model, [values, model.logp() - model.logp(jacobian=False)])
    jacobian = central_differences(lambda one: constrain(one)[0], point, 1e-6)
    assert constrain(point)[1] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-4)

    like = model.initial_point(0).values()
    parts = np.split(constrain(point)[0], np.cumsum([one.size for one in like])[:-1])
    given = {
        rv: one.reshape(own.shape) for rv, one, own in zip(model.free_RVs, parts, like, strict=True)
    }
    back = pm.initial_point.make_initial_point_fn(model=model, overrides=given)(0)
    np.testing.assert_allclose(np.hstack([*back.values()]), point, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["plane", "graph"])
def test_the_pilot_has_the_gradient_of_its_density(key):
    pilot = Pilot(Snapshot(counts(learnt(key), frame(30), Sparse(neighbors=4))))
    point = pilot.laplace.start + 0.03 * np.cos(np.arange(len(pilot.sizes)))
    pilot.laplace.refit(point, pilot.sizes)
    expected = central_differences(lambda one: pilot.objective.evaluate(one)[0], point + 0.1, 1e-4)
    np.testing.assert_allclose(pilot.objective.evaluate(point + 0.1)[1], expected, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["plane", "bym2 by time"])
def test_the_evidence_is_that_of_the_dense_normal(key):
    x, process = frame(300), PROCESSES[key]
    y = process.draw(x, random_seed=0)[0].values + np.random.default_rng(1).normal(0, 0.4, 300)
    with pm.Model() as model:
        f = bnp.Latent("f", process, x, solver="sparse")
        pm.Normal("y", f, pm.HalfFlat("sigma"), observed=y)
    pilot, sigma = Pilot(Snapshot(model)), 0.4
    exact = stats.multivariate_normal(cov=process.covariance(x) + sigma**2 * np.eye(300)).logpdf(y)
    assert pilot.log_evidence(np.log([sigma])) - np.log(sigma) == pytest.approx(exact, abs=0.5)


def noisy_field(process, count, sigma, solver="auto"):
    x, rng = frame(count + 100), np.random.default_rng(2)
    covariance = process.covariance(x)
    f = np.linalg.cholesky(covariance + 1e-8 * np.eye(len(x))) @ rng.normal(size=len(x))
    y = f[:count] + rng.normal(0, sigma, count)
    with pm.Model() as model:
        pm.Normal("y", bnp.Latent("f", process, x[:count], solver=solver), sigma, observed=y)
    gain = np.linalg.solve(
        covariance[:count, :count] + sigma**2 * np.eye(count), covariance[:count]
    )
    sd = np.sqrt(covariance.diagonal() - np.sum(gain * covariance[:count], axis=0))
    return model, x[-200:], (y @ gain)[-200:], sd[-200:]


@pytest.mark.slow
@pytest.mark.parametrize(("nu", "sigma", "is_thinned"), [(1.5, 1.0, True), (0.5, 0.3, False)])
def test_the_knots_follow_the_data_and_the_posterior_is_the_exact_one(nu, sigma, is_thinned):
    model, x, mean, sd = noisy_field(plane(nu, (0.3, 0.15), 1.0), 1_500, sigma)
    expansion = fit_of(model).fields["f_coef"].expansion
    assert expansion.solver_name == "sparse" and (expansion.size < 1_000) == is_thinned
    found = bnp.predict(transported_draws(model, count := 1_000), "f", x)[0].values
    assert np.mean(((found.mean(axis=0) - mean) / sd) ** 2) < 0.1**2 + 1 / count
    assert np.mean((found.std(axis=0) / sd - 1) ** 2) < 0.1**2 + 0.5 / count


@pytest.mark.slow
def test_diagnose_reports_too_few_knots():
    model, *_ = noisy_field(plane(0.5, (0.3, 0.15), 1.0), 400, 0.3, Sparse(size=60))
    findings = bnp.diagnose(transported_draws(model, 10), show=False)
    assert any("knots leave out" in one and "size=400" in one for one in findings), findings


@pytest.mark.slow
def test_a_model_survives_pickling():
    model = counts(learnt("plane"), frame(24), Sparse(size=12))
    function, point = model.compile_logp(mode="FAST_COMPILE"), model.initial_point(0)
    assert cloudpickle.loads(cloudpickle.dumps(function))(point) == function(point)


@pytest.mark.slow
def test_a_new_group_is_drawn_from_the_prior():
    model = counts(PROCESSES["groups"], x := frame(20), "sparse")
    idata, new = transported_draws(model, 400), x[:1].assign(g="other")
    found = bnp.predict(idata, "f", new).values.ravel()
    assert stats.kstest(found, stats.norm(0, 1.3).cdf).pvalue > 0.001
    assert np.isfinite(bnp.predict(at_centre(model), "f")).all()


@pytest.mark.parametrize(
    "process", [bnp.Series(active_dims="a"), plane() * plane(0.5), time(0.5) * bnp.Linear()]
)
def test_other_terms_are_refused(process):
    with pm.Model(), pytest.raises(ValueError, match="solver='sparse' serves"):
        bnp.Latent("f", process, frame(10)[["a", "b", "t"]], solver="sparse")


@pytest.mark.slow
def test_large_counts_beside_an_intercept_lead_to_the_mode():
    rng, edges = np.random.default_rng(0), [(i, i + 1) for i in range(299)]
    x = pd.DataFrame({"node": range(300)})
    areas = bnp.BYM2(domain=bnp.Graph.from_edges(edges, range(300)))  # noqa: F841
    truth = 4 + np.sin(x["node"] / 20) / 2
    with pm.Model() as model:
        f = bnp.Latent("f", "s(node, process=areas)", x)
        pm.Poisson("y", pm.math.exp(f), observed=rng.poisson(np.exp(truth)))
    errors = bnp.predict(at_centre(model), "f").values.ravel() - truth
    assert np.sqrt(np.mean(errors**2)) < np.exp(-4 / 2)  # that of each count's own logarithm


@pytest.mark.long
def test_a_narrow_curved_ridge_is_close_to_standard_normal():
    """A long range on the sphere trades off against the scale, and not in a straight line."""
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"lon": 360 * rng.random(3000), "lat": rng.uniform(-60, 60, 3000)})
    truth = bnp.Matern(0.5, ls=0.5, scale=1.0, domain=bnp.Sphere()).draw(x, 1, random_seed=0)[0]
    process = bnp.Matern(domain=bnp.Sphere())
    with pm.Model() as model:
        pm.Normal("y", bnp.Latent("f", process, x), 0.05, observed=rng.normal(truth, 0.05))
    evaluate, point = logp_and_gradient(model)
    assert type(fit_of(model).placements["f_scale"]).__name__ == "Shifted"
    for step in np.eye(3, len(point)):
        # A standard normal falls by 2 nats there.
        fall = evaluate(point)[0] - np.mean([evaluate(point + z * step)[0] for z in (-2, 2)])
        assert 1 < fall < 4
        slope = (evaluate(point + 1e-4 * step)[0] - evaluate(point - 1e-4 * step)[0]) / 2e-4
        assert evaluate(point)[1] @ step == pytest.approx(slope, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("terms", ["0 +", "g + z +"])
def test_many_gaussian_rows_are_summed_once_and_give_the_same_density(terms):
    x, field = frame(400, places=20), bnp.Matern(1.0, isotropic=True)  # noqa: F841
    y = 50 + np.sin(5 * x["a"]) + np.random.default_rng(1).normal(0, 0.3, 400)
    with pm.Model() as model:
        mean = pm.Normal("mean", 50, 1) if terms == "0 +" else None
        formula = f"{terms} s(a, b, process=field)"
        bnp.Regression("y", formula, x, observed=y, mean=mean, solver="sparse")
    summed = rewrite_pregrad(clone_replace(model.logp()))
    ops = [node.op for node in applys_between([], [summed]) if isinstance(node.op, Interpolate)]
    assert [op.design.rows for op in ops] == [20]
    by_row, point = on_flat_values(model, model.logp(sum=False))
    point = point + np.random.default_rng(2).normal(0, 0.5, len(point))

    def expected(at):
        return sum(map(np.sum, by_row(at)))

    logp, gradient = logp_and_gradient(model)[0](point)
    np.testing.assert_allclose(logp, expected(point), rtol=1e-8)
    np.testing.assert_allclose(gradient, central_differences(expected, point), atol=1e-5)
