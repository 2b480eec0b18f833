"""Each fused Op against its plain definition, and the linear algebra against NumPy."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from support import REWRITTEN, X, Y, central_differences, logp_and_gradient

import pymc_bnp as bnp
from pymc_bnp.bridge import linalg
from pymc_bnp.bridge.linking import Held
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.inference.gaussian import statistics
from pymc_bnp.inference.placement import Z_SCORES, Warp, curve
from pymc_bnp.models.density.total import DensityTotal
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.gram import GramByInput, GramProjected
from pymc_bnp.solvers.basis.block_transform import BlockDiagonal, BlockTransform
from pymc_bnp.solvers.basis.conditional import BasisConditional
from pymc_bnp.solvers.basis.design import Design, Features
from pymc_bnp.solvers.basis.functionals import DiagonalDesign, DiagonalProduct
from pymc_bnp.solvers.basis.ops import Combine, GaussianTotal
from pymc_bnp.solvers.exact.ops import CholeskyProduct, Evidence, selection
from pymc_bnp.solvers.quadratic import Quadratic
from pymc_bnp.solvers.separable.conditional import KroneckerTransform

pytestmark = pytest.mark.slow

rng = np.random.default_rng(0)


def design(rows, size=12):
    points = np.random.default_rng(rows).uniform(size=(rows, 1))
    process = bnp.Series(1, 1).place(Schema.read(points), points)
    features = Features([process], [process.generous_basis(BasisRequest(rows, size))])
    return Design(features, points)


def positive_definite(size):
    root = np.random.default_rng(size).normal(size=(size, size))
    return root @ root.T + np.eye(size)


def unwhiten_case():
    quadratic = Quadratic(positive_definite(12), rng.normal(size=(3, 12)), rng.normal(size=3))
    log_scales, conditioning = np.r_[rng.normal(size=9), -8, -30, -8], rng.normal(size=2)
    split = quadratic.restricted(np.array([0, 2, 3, 5, 6, 9]), log_scales, conditioning)
    return BasisConditional(None, split).op, [rng.normal(size=12), log_scales, conditioning]


def place_case():
    shift, spread = (curve(Z_SCORES, rng.normal(size=7), ends) for ends in (False, True))
    warp = Warp(
        curve(Z_SCORES, np.cumsum(rng.uniform(size=7))),
        {"a": (shift, spread), "b": (spread, shift)},
    )
    return warp.op, list(rng.normal(size=3))


def total_case():
    moments, _ = statistics(design(30), pt.constant(rng.normal(size=30)), pt.constant(0.0))
    return GaussianTotal(moments), [*rng.normal(size=(2, 12)), 0.4, 0.7]


def density_case(resolution):
    """Return the fused Ops of a two-column density, each with inputs."""
    with pm.Model() as model:
        sample = np.random.default_rng(0).normal(size=(30, 2)).round(1)
        bnp.LogisticGP("y", bnp.SqExp(2, 1), observed=sample, resolution=resolution)
    variable = model["y"].owner
    readout, size = variable.inputs[1].owner.op, model["y_coef"].type.shape[0]
    total = DensityTotal(variable.op.sample.summary(sample))
    return (readout, list(rng.normal(size=(2, size)))), (
        total,
        [rng.normal(size=readout.design.rows)],
    )


def formula_case():
    """Every kind of part: on a grid, at sites, with multipliers, and by group."""
    own = np.random.default_rng(1)
    frame = {"x": own.random(700), "z": own.normal(size=700), "g": own.integers(3, size=700)}
    with pm.Model() as model:
        formula = "z + s(x, bandwidth=1) + z:s(x, bandwidth=1) + s(z, by=g, bandwidth=1) + re(g, x)"
        bnp.Latent("f", formula, frame)
    field = model["f_coef"].owner.op.field
    return field.readout(field.encode(frame)), list(own.normal(size=(2, field.expansion.size)) / 3)


def blocks_case():
    labels = np.random.default_rng(1).permutation(
        [-1, -1, *np.repeat(range(11), [3, 2, *[1] * 8, 4])]
    )
    hessian = positive_definite(len(labels)) * np.outer(labels >= 0, labels >= 0)
    blocks = BlockDiagonal.of(sparse.coo_array(hessian), labels)
    held = Held(partial(blocks.packed, rng.normal(size=(3, len(labels))), rng.normal(size=3) / 3))
    return BlockTransform(held), [*rng.normal(size=(2, len(labels))), rng.normal(size=2)]


def test_the_transport_of_blocks_is_inverted():
    op, (z, *others) = blocks_case()
    u = op.run(z, *others)[0]
    found = op.inverse(*map(pt.constant, (u, *others))).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(found, z, atol=1e-10)


SELECTION = selection(np.array([2, 0, 0, 1, 4, 3]), 5)
CASES = {
    "combine": lambda: (Combine(design(30)), list(rng.normal(size=(2, 12)))),
    "combine-interpolated": lambda: (Combine(design(900)), list(rng.normal(size=(2, 12)))),
    "combine-parts": formula_case,
    "unwhiten-blocks": blocks_case,
    "gaussian-total": total_case,
    "unwhiten": unwhiten_case,
    "place": place_case,
    "amplify": lambda: (
        DiagonalProduct(DiagonalDesign(rng.normal(size=3), np.array([0, 2, 3]), 6)),
        list(rng.normal(size=(2, 6))),
    ),
    "on-grid": lambda: density_case(0)[0],
    "density-of-points": lambda: density_case(0)[1],
    "density-of-cells": lambda: density_case(0.3)[1],
    "gram-by-input": lambda: (
        GramByInput(rng.normal(size=(19, 4)), np.array([0, 1, 1, 2])),
        [np.array([0.7, 0.4, 0.0]), 1.3],
    ),
    "gram-projected": lambda: (
        GramProjected(rng.normal(size=(19, 4)), np.arange(4)),
        [rng.normal(size=(2, 4)) / 2, 1.3],
    ),
    "shrink": lambda: (
        KroneckerTransform(),
        [positive_definite(5), positive_definite(3), *rng.normal(size=(2, 5, 3))],
    ),
    "colour": lambda: (
        CholeskyProduct(SELECTION),
        [rng.normal(size=5), np.tril(rng.normal(size=(5, 5)))],
    ),
    "evidence": lambda: (
        Evidence(),
        [positive_definite(5), *rng.uniform(size=(2, 5))],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_fused_op_equals_its_plain_definition(case):
    op, values = CASES[case]()
    inputs = [pt.tensor(shape=np.shape(value), dtype="float64") for value in values]
    plain = op.plain(*inputs)
    fused = op.make_node(*inputs).outputs[: len(plain)]

    def with_gradient(results):
        cost = sum(pt.sin(result + i).sum() for i, result in enumerate(results))
        return pytensor.function(inputs, [*results, *pt.grad(cost, inputs)], mode="FAST_COMPILE")(
            *values
        )

    for found, expected in zip(with_gradient(fused), with_gradient(plain), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-9)


def test_second_derivatives_come_from_the_plain_definition():
    op, (u, log_scales) = CASES["combine"]()
    symbol = pt.dvector()
    slope = pt.grad(pt.exp(op(symbol, log_scales) / 9).sum(), symbol)
    first, second = (
        pytensor.function([symbol], g, mode="FAST_COMPILE")
        for g in (slope, pt.grad(slope[0], symbol))
    )
    np.testing.assert_allclose(second(u), central_differences(first, u)[0], rtol=1e-5, atol=1e-8)


@given(st.floats(0, 200))
def test_decay_is_the_exponential(x):
    assert linalg.decay(x) == pytest.approx(np.exp(-x), rel=1e-13, abs=0)


@given(st.integers(1, 150))
def test_cholesky_and_inverse_match_numpy(size):
    matrix, work = positive_definite(size), linalg.workspace(size)
    work[:size, :size] = np.triu(matrix)
    linalg.cholesky(work)
    np.testing.assert_allclose(np.triu(work[:size, :size]).T, np.linalg.cholesky(matrix), atol=1e-9)
    minus_inverse = np.zeros_like(work)
    linalg.subtract_gram(minus_inverse, linalg.inverse_transpose(work))
    np.testing.assert_allclose(
        np.triu(minus_inverse[:size, :size] + np.linalg.inv(matrix)), 0, atol=1e-9
    )


def test_an_indefinite_matrix_gives_nan_not_an_error():
    assert np.isnan(Evidence()(-np.eye(5), np.zeros(5), np.ones(5)).eval(mode="FAST_COMPILE"))


def test_interpolated_design_matches_the_features():
    interpolated = design(20_000, size=200)
    assert interpolated.held.arrays.values.size < 200 * 1000
    weights = rng.normal(size=200) / np.arange(1, 201)
    expected = weights @ interpolated.features(interpolated.points)
    np.testing.assert_allclose(interpolated.apply(weights), expected, atol=2e-5)


def compiled_ops(model):
    function = model.logp_dlogp_function(ravel_inputs=True, **REWRITTEN)
    return function._pytensor_function.maker.fgraph.toposort()


def test_regression_gradient_touches_no_row():
    x = np.linspace(0, 10, 5003)
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(), x, observed=np.sin(x) + rng.normal(size=5003))
    nodes = compiled_ops(model)
    assert not any(isinstance(node.op, Combine) for node in nodes)
    assert not any(5003 in getattr(v.type, "shape", ()) for node in nodes for v in node.inputs)


def test_exact_regression_factorises_once():
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(), X, observed=Y, solver="exact")
    names = [str(node.op) for node in compiled_ops(model)]
    assert names.count("Evidence") == 1
    assert not any("Cholesky" in name for name in names)


@pytest.mark.parametrize("solver", ["basis", "exact"])
def test_a_compiled_model_is_the_interpreted_one(solver):
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(), X, observed=Y, solver=solver)
    (compiled, start), (reference, _) = logp_and_gradient(model, "NUMBA"), logp_and_gradient(model)
    point = start + 0.3 * np.random.default_rng(1).normal(size=len(start))
    for found, expected in zip(compiled(point), reference(point), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


def test_a_curvature_that_rounds_below_zero_leaves_the_dense_transport_whole():
    """A density ignores its constant feature, whose curvature is then rounding error."""
    root = np.random.default_rng(0).normal(size=(450, 450))
    hessian = 100 * root @ root.T
    hessian[0] = hessian[:, 0] = -1e-13
    quadratic = Quadratic(hessian, np.zeros((1, 450)), np.zeros(1))
    final = BasisConditional(quadratic).final(list, (np.zeros(450), np.zeros(0)))
    np.testing.assert_array_equal(final.op.held.arrays.head, np.arange(1, 450))
