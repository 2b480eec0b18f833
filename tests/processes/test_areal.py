"""`Besag` and `BYM2` against dense pseudo-inverses, and against the plain PyMC model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from support import (
    PYTHON,
    assert_same_mean,
    at_centre,
    condition,
    read_data,
    sample,
    transported_draws,
)

import pymc_bnp as bnp
from pymc_bnp.domains import graph as graphs
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.numerics import autoregression
from pymc_bnp.processes.protocols import HasSparseRoots

NAMES = [*"abcdefgh"]
MAP = bnp.Graph.from_edges([*map(tuple, ["ab", "bc", "ca", "cd", "de", "fg"])], NAMES)


def scaled_inverse(adjacency):
    """The definition, with a dense pseudo-inverse for each component."""
    adjacency = adjacency.toarray()
    found, (count, labels) = np.eye(len(adjacency)), connected_components(adjacency > 0)
    for block in (np.ix_(*[labels == i] * 2) for i in range(count) if sum(labels == i) > 1):
        inverse = np.linalg.pinv(np.diag(adjacency[block].sum(1)) - adjacency[block], 1e-12)
        found[block] = inverse / np.exp(np.log(inverse.diagonal()).mean())
    return found


def placed(process):
    x = {"node": process.domain.nodes}
    schema = Schema.read(x, process.selections)
    return process.place(schema, points := schema.encode(x)), points


def covariance_of(root):
    """The covariance of the nodes, as the protocol defines it."""
    eye = np.eye(len(root.log_sd))
    loadings = np.linalg.solve(eye - root.weights.toarray(), np.diag(np.exp(root.log_sd)))
    for number in range(root.component.max() + 1):
        loadings[root.component == number] -= loadings[root.component == number].mean(axis=0)
    return loadings[root.position] @ loadings[root.position].T


@st.composite
def any_graph(draw):
    count = draw(st.integers(2, 30))
    pairs = st.lists(st.integers(0, count - 1), min_size=2, max_size=2, unique=True)
    edges = draw(
        st.dictionaries(pairs.map(sorted).map(tuple), st.floats(0.01, 100), min_size=1, max_size=60)
    )
    unit = draw(st.sampled_from([1, 1e-12, 1e9]))
    return bnp.Graph.from_edges([*edges], range(count), unit * np.array([*edges.values()]))


@settings(max_examples=60)
@given(any_graph())
def test_roots_kernel_and_variance_are_those_of_the_scaled_pseudo_inverse(graph):
    structured = scaled_inverse(graph.adjacency)
    mixed = 0.3 * structured + 0.7 * np.eye(len(structured))
    for process, unit in (
        (bnp.Besag(2, domain=graph), structured),
        (bnp.BYM2(2, 0.3, domain=graph), mixed),
    ):
        process, points = placed(process)
        pairs = zip(process.sparse_roots, process.root_scales, strict=True)
        from_roots = sum(scale**2 * covariance_of(root) for root, scale in pairs)
        np.testing.assert_allclose(from_roots, 4 * unit, atol=1e-7)
        np.testing.assert_allclose(process.kernel(points[::-2], points), 4 * unit[::-2], atol=1e-7)
        np.testing.assert_allclose(process.variance(points), 4 * unit.diagonal(), atol=1e-7)


@given(any_graph())
def test_roots_have_the_form_that_the_protocol_states(graph):
    process, points = placed(bnp.BYM2(domain=graph))
    root, independent = process.require(HasSparseRoots).sparse_roots
    assert isinstance(root.weights, sparse.csr_array)
    assert not sparse.triu(root.weights).nnz
    assert sparse.csr_array(root.weights, copy=True).has_canonical_format
    np.testing.assert_array_equal(process.nodes(points), np.arange(len(points)))
    np.testing.assert_array_equal(root.component[root.position] < 0, graph.adjacency.sum(1) == 0)
    for number in range(root.component.max() + 1):
        first, *others = np.flatnonzero(root.component == number)
        assert not root.weights[[first]].nnz
        assert root.log_sd[first] == np.log(10)
        np.testing.assert_allclose(root.weights[others].sum(axis=1), 1)
    assert not independent.weights.nnz
    assert (independent.component == -1).all()


def test_scales_take_tensors():
    process, _ = placed(bnp.BYM2(pt.constant(2.0), pt.constant(0.36, dtype=float), domain=MAP))
    np.testing.assert_allclose([one.eval(**PYTHON) for one in process.root_scales], [1.2, 1.6])


def test_a_large_lattice_has_its_known_variances_and_needs_no_eigenpairs(monkeypatch):
    monkeypatch.setattr(graphs, "_eigenpairs", None)
    side = 120
    path = sparse.diags_array([np.ones(side - 1)] * 2, offsets=[1, -1])
    process, points = placed(bnp.Besag(1, domain=bnp.Graph(sparse.kronsum(path, path))))
    # The lattice's eigenvectors are products of cosines.
    k = np.arange(side)
    waves = np.cos(np.pi * np.outer(k + 0.5, k) / side) * np.sqrt((2 - (k == 0)) / side)
    values = np.add.outer(*[2 - 2 * np.cos(np.pi * k / side)] * 2)
    values[0, 0] = np.inf
    variances = (waves**2 @ (1 / values) @ waves.T**2).ravel()
    with_corner = ((waves * waves[0]) @ (1 / values) @ (waves * waves[0]).T).ravel()
    unit = np.exp(np.log(variances).mean())
    np.testing.assert_allclose(process.variance(points), variances / unit, rtol=1e-8)
    np.testing.assert_allclose(process.kernel(points[:1], points)[0], with_corner / unit, atol=1e-8)
    [root] = process.sparse_roots
    assert root.weights.nnz < side**3 / 4  # the natural order has side³
    assert process.evolve(domain=process.domain.evolve()).sparse_roots[0] is root


def test_graphs_that_cannot_be_factorised_are_refused(monkeypatch):
    weak = bnp.Graph.from_edges([(0, 1), (1, 2), (2, 3)], weights=[1, 1e-18, 1])
    with pytest.raises(ValueError, match="weights so small"):
        bnp.Besag(1, domain=weak).covariance([0])
    monkeypatch.setattr(autoregression, "_MAX_ENTRIES", 44)
    count = autoregression._factor_entries
    monkeypatch.setattr(autoregression, "_factor_entries", getattr(count, "py_func", count))
    with pytest.raises(ValueError, match="would have over 44 entries"):
        bnp.Besag(1, domain=bnp.Graph(np.ones((10, 10)))).covariance([0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bnp.BYM2(share=1, domain=MAP), "strictly between 0 and 1"),
        (lambda: bnp.BYM2(share=np.array(1.5), domain=MAP), "strictly between 0 and 1"),
        (lambda: bnp.BYM2(share=0, domain=MAP), "strictly between 0 and 1"),
        (lambda: bnp.Besag([1, 2], domain=MAP), "single value"),
        (lambda: bnp.Besag(domain=bnp.Sphere()), r"needs domain=bnp.Graph"),
        (lambda: bnp.Besag(1).covariance([0, 1]), r"needs domain=bnp.Graph"),
        (lambda: bnp.Besag(1, domain=MAP).covariance(["z"]), "not a node"),
        (lambda: bnp.Latent("f", bnp.Besag(domain=MAP), NAMES, solver="basis"), "no basis"),
        (lambda: bnp.Latent("f", bnp.Besag(domain=MAP), NAMES, solver="vecchia"), "exact"),
        (lambda: bnp.LogisticGP("f", bnp.BYM2(), observed=NAMES, domain=MAP), "Heat"),
    ],
)
def test_refusals(build, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        build()


def test_a_product_with_time_predicts_areas_and_times_that_were_not_observed():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"area": rng.choice(NAMES[1:], 30), "t": rng.uniform(0, 5, 30)})
    new, y = pd.DataFrame({"area": [*"aeh"], "t": [1.0, 2.0, 6.0]}), rng.normal(size=30)
    in_time = bnp.Matern(1.5, ls=2, scale=1, active_dims="t")
    lasting = bnp.BYM2(0.7, 0.4, domain=MAP, active_dims="area")
    process = lasting + bnp.Besag(0.5, domain=MAP, active_dims="area") * in_time
    with pm.Model() as model:
        f = bnp.Latent("f", process, frame, solver="exact")
        pm.Normal("y", f, 0.3, observed=y)

    def kernel(a, b):
        i, j = (np.searchsorted(NAMES, one["area"]) for one in (a, b))
        unit = scaled_inverse(MAP.adjacency)[np.ix_(i, j)]
        gaps = np.sqrt(3) * np.abs(np.subtract.outer(a["t"].to_numpy(), b["t"].to_numpy())) / 2
        in_space = 0.49 * (0.4 * unit + 0.6 * (i[:, None] == j))
        return in_space + 0.25 * unit * (1 + gaps) * np.exp(-gaps)

    np.testing.assert_allclose(process.covariance(frame, new), kernel(frame, new), atol=1e-4)
    idata, mean = at_centre(model), condition(kernel, frame, y, 0.09, new)[0]
    found = bnp.predict(idata.isel(draw=[0] * 400), "f", new, random_seed=0)[0]
    np.testing.assert_array_less(abs(found.mean("draw") - mean), 4.5 * found.std("draw") / 20)


def test_a_formula_reads_labels_and_its_summary_has_the_share():
    frame = pd.DataFrame({"area": NAMES * 2, "z": np.cos(np.arange(16))})
    with pm.Model() as model:
        f = bnp.Latent("f", "z + s(area, process=BYM2(domain=MAP))", frame)
        pm.Poisson("y", pm.math.exp(f), observed=np.arange(16) % 8)
    idata = transported_draws(model, 8)
    [share] = (one for name, one in idata.posterior.items() if name.endswith("_share"))
    assert bnp.summary(idata, "f").loc["structured share", "mean"] == pytest.approx(share.mean())


@pytest.mark.long
def test_scottish_lip_cancer_matches_a_plain_pymc_model():
    data, edges = read_data("scotland"), read_data("scotland_edges")
    graph = bnp.Graph.from_edges(edges, data["district"])
    work = (data["outdoor_work"].to_numpy() - 8) / 10

    def fit(effect):
        with pm.Model() as model:
            eta = pm.Normal("intercept", 0, 2) + pm.Normal("slope", 0, 2) * work + effect()
            risk = pm.Deterministic("risk", pm.math.exp(eta))
            pm.Poisson("cases", data["expected"].to_numpy() * risk, observed=data["cases"])
        return sample(model, 2000, target_accept=0.9).posterior

    def plain():
        values, vectors = np.linalg.eigh(scaled_inverse(graph.adjacency))
        loadings = vectors[:, values > 1e-9] * np.sqrt(values[values > 1e-9])
        structured = loadings @ pm.Normal("u", shape=loadings.shape[1])
        scale, share = pm.HalfCauchy("f_scale", 1), pm.Uniform("f_share")
        return scale * (share**0.5 * structured + (1 - share) ** 0.5 * pm.Normal("v", shape=56))

    ours, theirs = (
        fit(lambda: bnp.Latent("f", bnp.BYM2(domain=graph), data["district"])),
        fit(plain),
    )
    for name in ("intercept", "slope", "f_scale", "f_share", "risk"):
        assert_same_mean(ours[name], theirs[name])
        centre = theirs[name].mean(("chain", "draw"))
        assert_same_mean(abs(ours[name] - centre), abs(theirs[name] - centre))
