"""Faults known from other libraries, as checks that any combination can take."""

import pickle
import tempfile
import tracemalloc
from contextlib import suppress
from pathlib import Path

import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from cell_checks import Point, prior_covariance
from cells import DOMAINS, RESPONSE, ROWS, VALUES
from scipy.stats import multivariate_normal, norm
from support import assert_same_mean

from pymc_bnp.bridge.graphs import interpret
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.processes.covariance import as_process
from pymc_bnp.solvers.exact.marginal import ExactMarginal
from pymc_bnp.solvers.markov.solver import MarkovMarginal

_CHECKS = []


def pitfall(*conditions):
    def register(check):
        _CHECKS.append((check, conditions))
        return check

    return register


def crossed_with(cells):
    """Pair each cell with the checks that can reach it."""
    return [
        (check, cell)
        for cell in cells
        for check, conditions in _CHECKS
        if all(condition(cell) for condition in conditions)
    ]


def has_x(cell):
    return cell.piece != "SequenceModel"


def is_function(cell):
    return cell.piece.startswith(("Regression", "Latent"))


def is_density(cell):
    return cell.piece.startswith("LogisticGP")


def reads_y(cell):
    return cell.piece != "LogisticGP" and not cell.piece.startswith("Latent")


def in_box(cell):
    return DOMAINS[cell.domain].manifold is None


def has_no_units(cell):
    return in_box(cell) and not any(word in cell.process for word in ("pm.gp", "Circle"))


def at(cell, *data, **options):
    return Point(cell, cell.build(*data, **options))


def assert_close(found, expected, tolerance=1e-8):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pitfall()
def other_points_do_not_move_a_prediction(cell):
    point, x = at(cell), cell.rows(cell.x[::2])
    idata, same = point.tree(), assert_close
    if point.is_integrated and not isinstance(
        point.expansion.method, ExactMarginal | MarkovMarginal
    ):
        # The others fix no path, so it is each point's law that must stay.
        idata = point.tree(point.u + np.linspace(0, 1, 100)[:, None])
        same = assert_same_mean
    alone, new = point.predict(x, idata), cell.rows(DOMAINS[cell.domain].nodes[:3])
    same(point.predict(np.r_[x[:2], new], idata)[..., :2], alone[..., :2])
    same(point.predict(x[::-1], idata), alone[..., ::-1])
    assert point.predict(x[:1]).shape == (1, 1, 1)


@pitfall(lambda cell: cell.piece in ("Regression", "Latent", "LogisticGP(given=)"))
def set_data_moves_f_with_the_inputs(cell):
    point = at(cell, as_data=True)
    fitted, before = point.tree().copy(deep=True), point.evaluate(point.f).reshape(ROWS, -1)
    pm.set_data({"x": cell.x[::-1]}, point.model)
    after = point.evaluate(point.f).reshape(ROWS, -1)
    if point.is_integrated:  # drawn anew, given the data that were fitted
        assert_close(after.ravel() + RESPONSE.mean(), point.predict(cell.x[::-1], fitted)[0, 0])
    else:
        assert_close(after, before[::-1], 1e-6)


@pitfall(is_function, in_box)
def far_points_have_the_prior_variance(cell):
    point, far = at(cell), 10 + cell.x[:1]
    if "Series" in cell.process:
        with pytest.raises(ValueError, match="wider domain="):
            point.predict(far)
        return
    idata = point.tree(np.random.default_rng(0).normal(size=(200, len(point.u))))
    found = point.predict(far, idata) - RESPONSE.mean() * (cell.name == "y")
    process = as_process(cell.make_process(fixed=True))
    placed = process.place(Schema.read(cell.x), cell.x)
    expected = placed.variance(far)[0] + 4 * RESPONSE.var() * (cell.name == "y")
    assert np.mean(found**2) / expected == pytest.approx(1, abs=0.45)


@pitfall()
def a_fine_grid_is_finite(cell):
    nodes = DOMAINS[cell.domain].place(np.linspace(0, [1] * DOMAINS[cell.domain].ndim, 500))
    assert np.isfinite(at(cell).predict(cell.rows(np.r_[nodes, cell.x]))).all()


def assert_right_gradient(point):
    """Along one direction in the continuous variables."""
    inputs, logp, values = point.logp()
    moved = [i for i, one in enumerate(inputs) if one.dtype == "float64"]
    both = interpret(inputs, [logp, *pt.grad(logp, [inputs[i] for i in moved])])
    rng, steps = np.random.default_rng(0), [0 * value for value in values]
    for i in moved:
        steps[i] = 1e-4 * rng.normal(size=values[i].shape)
    height, *slopes = both(*values)
    up, down = (
        both(*map(np.add, values, [sign * s for s in steps], strict=True))[0] for sign in (1, -1)
    )
    expected = sum(np.sum(slope * steps[i]) for slope, i in zip(slopes, moved, strict=True))
    assert np.isfinite(height)
    assert (up - down) / 2 == pytest.approx(expected, rel=1e-3, abs=1e-6)


@pitfall()
def gradient_matches_differences(cell):
    assert_right_gradient(at(cell))


# A sample in the plane that is mostly one point is refused.
@pitfall(has_x, lambda cell: (cell.piece, cell.domain) != ("LogisticGP", "2 inputs"))
def ties_share_a_value_and_near_ties_stay_finite(cell):
    rows = np.r_[[2] * 24, :ROWS]  # more copies than Vecchia has neighbours
    x = cell.x[rows]
    x[4] = x[4] + 1e-9 * (cell.domain != "Graph")
    point = at(cell, x, np.resize(cell.y, len(x)))
    assert_right_gradient(point)
    if is_function(cell):
        f = point.evaluate(point.f)
        assert f[0] == pytest.approx(f[2], abs=1e-12)
        assert f[0] == pytest.approx(f[4], abs=0.1)  # a manifold's finest detail is white


@pitfall(has_x, has_no_units, lambda cell: cell.piece != "LogisticGP")
def units_of_x_do_not_matter(cell):
    # Whole seconds survive the offset, and the rounding to dates.
    seconds = (cell.x * 86_400).round()
    expected = at(cell, seconds).density()
    forms = [seconds + 1.7e9, seconds * 1e-11]
    if "extrinsic" not in cell.process:
        forms += [seconds.astype("datetime64[s]").astype("datetime64[ns]")]
    for x in forms:
        assert_close(at(cell, x).density(), expected, 1e-4)


@pitfall(lambda cell: cell.piece.startswith("Regression") and "pm.gp" not in cell.process)
def units_of_y_do_not_matter(cell):
    usual, scaled = at(cell), at(cell, y=1000 * cell.y + 273.15)
    in_units = [name for name in usual.values if name.endswith(("scale", "sigma"))]
    scaled.values |= {name: 1000 * usual.values[name] for name in in_units}
    terms = [point.density(["y"], sum=False) for point in (usual, scaled)]
    assert_close(terms[1], terms[0] - np.log(1000), 1e-4)
    assert_close(scaled.density(), usual.density() - (ROWS + len(in_units)) * np.log(1000), 1e-4)


@pitfall(reads_y)
def a_column_is_a_vector_and_a_missing_row_is_left_out(cell):
    terms = at(cell).density(["y"], sum=False)
    assert terms.shape == cell.y.shape
    assert_close(at(cell, y=cell.y[:, None]).density(["y"], sum=False), terms)
    with pytest.warns(UserWarning, match="missing in 1 of"):
        point = at(cell, y=np.where(np.arange(len(cell.y)) == 3, np.nan, cell.y))
    assert np.isfinite(point.density(["y"], sum=False)).sum() == len(cell.y) - 1
    assert np.isfinite(point.predict(cell.rows(cell.x))).all()


@pitfall(has_x)
def wrong_shapes_and_gaps_in_x_are_refused(cell):
    with pytest.raises(ValueError, match="columns"):
        at(cell).predict(np.c_[cell.rows(cell.x), cell.x, cell.x])
    with pytest.raises(ValueError, match="row 7"):
        cell.build(np.where(np.arange(ROWS)[:, None] == 7, np.inf, cell.x))
    if reads_y(cell):
        with pytest.raises(ValueError, match="has 11"):
            cell.build(y=cell.y[1:])


@pitfall()
def constant_data_are_finite_or_refused(cell):
    flat = np.c_[cell.x[:, :-1], np.full(ROWS, cell.x[2, -1])]
    for x, y in ((cell.x, 0 * cell.y + 0.3), (flat, cell.y), (cell.x[2:3], cell.y[2:3])):
        point = None
        with suppress(ValueError):
            point = at(cell, x, y)
        if point:
            assert np.isfinite(point.density())
            assert np.isfinite(point.predict(cell.rows(x))).all()


@pitfall()
def tempering_raises_the_likelihood_given_f(cell):
    point = at(cell, rho=0.5)
    if point.is_integrated:
        noise, y = VALUES["sigma"] ** 2, RESPONSE - RESPONSE.mean()
        law = multivariate_normal(cov=prior_covariance(cell, cell.x) + 2 * noise * np.eye(ROWS))
        # N(y; f, noise) ** ½ is N(y; f, 2 noise) times this.
        factor = np.sqrt(4 * np.pi * noise) / (2 * np.pi * noise) ** 0.25
        expected = law.logpdf(y) + ROWS * np.log(factor) + norm.logpdf(point.normals[0])
        assert abs(point.density(["y_coef", "y"]) - expected) < ROWS * point.evidence_tolerance
    else:
        assert_close(point.density(["y", "y_tempering"]), point.density(["y"]) / 2)
    with pytest.raises(ValueError, match="rho must"):
        cell.build(rho=np.nan)


@pitfall()
def saved_draws_and_pickled_models_agree_and_leave_global_state(cell):
    point, new = at(cell), cell.rows(DOMAINS[cell.domain].nodes[:3])
    state = np.random.get_state()[1].copy()
    with tempfile.TemporaryDirectory() as folder:
        point.tree().to_netcdf(path := Path(folder) / "draws.nc")
        with az.from_netcdf(path) as saved:
            assert_close(
                point.predict(new, saved, random_seed=1), point.predict(new, random_seed=1)
            )
    copied = Point(cell, pickle.loads(cloudpickle.dumps(point.model)))
    assert_close(copied.density(), point.density())
    np.testing.assert_array_equal(np.random.get_state()[1], state)


@pitfall()
def float32_is_finite(cell):
    with pytensor.config.change_flags(floatX="float32"):
        point = at(cell, cell.x.astype("float32"), cell.y.astype("float32"))
        assert np.isfinite(point.density())
        assert np.isfinite(point.predict(cell.rows(cell.x[2:]))).all()


@pitfall()
def many_points_need_no_matrix_between_them(cell):
    domain = DOMAINS[cell.domain]
    many = cell.rows(domain.place(np.random.default_rng(0).uniform(size=(12_000, domain.ndim))))
    point = at(cell)
    tracemalloc.start()
    try:
        found, peak = point.predict(many, joint=False), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.isfinite(found).all()
    assert peak < 400e6, peak  # that matrix takes 1,150 MB


@pitfall(is_density)
def a_density_has_mass_one_on_its_support(cell):
    point, domain = at(cell), DOMAINS[cell.domain]
    if "given" in cell.piece:
        rows = cell.rows(cell.x[[2] * 120], DOMAINS["1 input"].nodes[:, 0])
        assert point.predict(rows).mean() == pytest.approx(1, abs=0.02)
    else:
        assert point.predict(domain.nodes).mean() * domain.volume == pytest.approx(1, abs=0.02)
    if in_box(cell):
        outside = cell.rows(cell.x, cell.y).copy()
        outside[:, -1] += 1.2
        assert not point.predict(outside).any()
        with pytest.raises(ValueError, match="domain"):
            cell.build(outside[:, : domain.ndim], outside[:, -1])
