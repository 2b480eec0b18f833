"""Each thing that we use of other libraries and that they do not promise.

A failure here says which hook an upgrade has moved. The upper bounds in pyproject.toml rise only
when all of these pass.
"""

import ast
import inspect
import re
import sys
import tomllib
from collections import defaultdict
from importlib.metadata import packages_distributions, requires, version
from pathlib import Path

import arviz_stats  # noqa: F401  # it adds the accessor
import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from packaging.requirements import Requirement
from pymc.initial_point import convert_str_to_rv_dict, make_initial_point_expression
from pymc.model.transform.optimization import freeze_model
from pymc.model.transform_values import _build_transform_graph
from pymc.sampling.mcmc import _sample_external_nuts, assign_step_methods
from pytensor.compile import optdb
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.link.numba.cache import NUMBA_CACHE_PATH
from support import PYTHON, X, Y, at_centre

import pymc_bnp as bnp
from pymc_bnp.bridge import assembly, hooks, linking
from pymc_bnp.bridge.batching import Batched
from pymc_bnp.bridge.callers import calling_model
from pymc_bnp.bridge.vectorising import Exp
from pymc_bnp.models import reuse

PACKAGE = Path(bnp.__file__).parent


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(), pm.Data("x", X), observed=Y)
    return model


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (pm.sample_posterior_predictive, "model trace idata predictions progress"),
        (pm.compute_log_likelihood, "model idata var_names extend_inferencedata"),
        (pm.compute_deterministics, "model dataset"),
        (pm.sample_prior_predictive, "model"),
        (pm.sample, "model idata_kwargs draws tune chains cores step kwargs nuts_sampler init"),
        (_sample_external_nuts, "sampler nuts_kwargs"),
        (convert_str_to_rv_dict, "model rv initval"),
        (make_initial_point_expression, "initval_strategies"),
        (_build_transform_graph, "model inputs"),
    ],
    ids=lambda one: getattr(one, "__name__", ""),
)
def test_the_variables_that_we_read_from_the_stack_keep_their_names(function, names):
    code = inspect.unwrap(function).__code__
    assert set(names.split()) <= {*code.co_varnames, *code.co_cellvars}


@pytest.mark.parametrize("call", ["logp", "initial_point", "unobserved_value_vars"])
def test_a_model_is_on_the_stack_when_pymc_calls_a_transform(call):
    class Spy(pm.distributions.transforms.LogTransform):
        def backward(self, value, *inputs):
            found.append(calling_model(lambda _: True))
            return super().backward(value, *inputs)

    found, models = [], [pm.Model()]  # in a list, so that only PyMC's frames can hold it
    with models[0]:
        pm.HalfNormal("s", default_transform=Spy())
    if callable(method := getattr(models[0], call)):
        method()
    assert set(found) == set(models)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", "FAST_RUN", "NUMBA"])
def test_an_error_from_a_rewriters_requirements_reaches_the_caller(mode, monkeypatch):
    monkeypatch.setattr(reuse, "draws_in_use", lambda: 1 / 0)
    with pytensor.config.change_flags(on_opt_error="warn"), pytest.raises(ZeroDivisionError):
        pytensor.function([x := pt.dscalar()], 2 * x, mode=mode)


def test_extending_a_tree_replaces_its_data_and_keeps_other_groups(model):
    idata = at_centre(model)
    idata["fitted_data"] = xr.Dataset({"kept": 1})
    idata["constant_data"]["stale"] = 0
    options = {"extend_inferencedata": True, "progressbar": False, "compile_kwargs": PYTHON}
    pm.sample_posterior_predictive(idata, model, **options)
    assert "stale" not in idata["constant_data"]
    assert "kept" in idata["fitted_data"]


def test_a_frozen_model_keeps_its_results_by_method_in_a_defaultdict(model):
    with pm.Model() as plain:
        pm.Normal("a")
    (frozen := freeze_model(plain)).compile_fn(frozen.logp(), **PYTHON)
    assert type(frozen._cache) is defaultdict
    assert set(frozen._cache) == {"logp", "_compiled_fn"}
    (ours := freeze_model(model)).logp()
    assert isinstance(ours._cache, hooks._FrozenCache)


def test_a_borrowed_value_is_one_object_until_it_is_set():
    data = pytensor.shared(np.zeros(3))
    first = data.get_value(borrow=True)
    assert data.get_value(borrow=True) is first
    data.set_value(np.zeros(3))
    assert data.get_value(borrow=True) is not first


def test_the_list_of_step_methods_picks_ours_for_our_variables_alone():
    with pm.Model() as model:
        bnp.SparsityPattern("pattern", 4)
        pm.Bernoulli("flags", 0.5, shape=4)
        pm.Normal("slope")
    chosen = {one[0].name: step for step, one in assign_step_methods(model)[1].items()}
    assert chosen == {
        "pattern": bnp.PatternStep,
        "flags": pm.BinaryGibbsMetropolis,
        "slope": pm.NUTS,
    }


@pytest.mark.parametrize(
    "names",
    [
        "canonicalize bnp_drop_markers bnp_check_draws bnp_plain specialize",
        "stabilize specialize uncanonicalize bnp_loops elemwise_fusion",
    ],
)
def test_our_rewrites_stand_where_they_must_among_pytensors(names):
    positions = [optdb.__position__[name] for name in names.split()]
    assert positions == sorted(set(positions))


def test_a_sum_or_a_product_of_covariances_lists_its_parts():
    first, second = pm.gp.cov.ExpQuad(1, 1), pm.gp.cov.Matern32(1, 1)
    assert (first + second)._factor_list == [first, second]
    assert (first * 2.0)._factor_list == [first, 2.0]


def test_psislw_takes_the_log_likelihood_and_not_the_log_weights():
    terms = xr.DataArray(np.random.default_rng(0).normal(0, 0.1, (2, 200)), dims=("chain", "draw"))
    log_weights, _ = terms.azstats.psislw(dim=["chain", "draw"])
    assert xr.corr(terms, log_weights) < -0.99


def test_only_a_graph_with_our_ops_is_assembled_from_addresses(monkeypatch):
    programs, program = [], assembly._Program
    monkeypatch.setattr(assembly, "_Program", lambda *a: programs.append(a[0]) or program(*a))
    x = pt.dvector()
    assert pytensor.function([x], x + 1, mode="NUMBA")([1.0]) == [2.0]
    assert not programs
    assert pytensor.function([x], Exp()(x) + 1, mode="NUMBA")([0.0]) == [2.0]
    assert [type(one) for one in programs] == [FunctionGraph]


def test_a_call_by_address_passes_on_an_exception():
    """`numba.cfunc`, the public way to an address, swallows it and cannot return arrays."""

    @numba.njit
    def refuse(_, x):
        if x[0] < 0:
            raise ValueError("negative")
        return x.copy()

    caller, _ = linking.link(refuse, linking.NOTHING, [1])
    run = numba.njit(lambda x: caller(x))
    assert run(np.ones(1)) == [1.0]
    with pytest.raises(ValueError, match="negative"):
        run(-np.ones(1))


def test_our_kernels_are_cached_in_pytensors_folder():
    assert Path(Exp.forward.stats.cache_path) == NUMBA_CACHE_PATH


def test_vectorize_graph_asks_us_how_to_batch_our_ops():
    x, batch = pt.dvector(), pt.dmatrix()
    found = vectorize_graph(Exp()(x), {x: batch})
    assert isinstance(found.owner.op, Batched)
    np.testing.assert_allclose(found.eval({batch: [[0.0], [1.0]]}), [[1], [np.e]])


@pytest.mark.long
def test_pathfinder_from_pymc_extras_runs_on_our_density(model):
    extras = pytest.importorskip("pymc_extras")
    options = {"num_paths": 2, "num_draws": 200, "random_seed": 0, "progressbar": False}
    idata = extras.fit_pathfinder(model, parallel=False, **options)
    curve = bnp.predict(idata, "y", X, model=model).mean(("chain", "draw"))
    assert np.std(curve - np.sin(X)) < 0.1  # the noise level


@pytest.mark.slow
@pytest.mark.parametrize("other", ["bambi", "pymc_extras"])
def test_we_install_beside(other):
    pytest.importorskip(other)
    for one in map(Requirement, [*requires(other), *requires("pymc-bnp")]):
        if one.marker is None and one.name != "pytensor-ml":
            assert version(one.name) in one.specifier, one


def test_every_import_is_declared():
    imported = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [getattr(node, "module", None) or one.name for one in node.names]
                imported |= {module.partition(".")[0] for module in modules}
    imported -= {*sys.stdlib_module_names, "pymc_bnp"}
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text(encoding="utf-8"))
    declared = {re.match(r"[\w-]+", one)[0].lower() for one in project["project"]["dependencies"]}
    owners = packages_distributions()
    assert {owners[module][0].lower().replace("_", "-") for module in imported} <= declared


# PyMC's documented way to give a distribution its density, its start and its transform.
DISPATCHERS = {"_logprob", "_support_point", "_default_transform"}
INTERNALS = "pytensor.link", "pytensor.compile.optdb", "numba.core", "numba.extending", "llvmlite"


def test_only_the_bridge_touches_other_libraries_internals():
    found = []
    for path in (one for one in PACKAGE.rglob("*.py") if one.parent.name != "bridge"):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        for node in (one for one in nodes if isinstance(one, ast.ImportFrom)):
            for name in {alias.name for alias in node.names} - DISPATCHERS:
                is_private = name.startswith("_") or name in ("locals_of", "STEP_METHODS")
                if is_private or f"{node.module}.{name}".startswith(INTERNALS):
                    found.append(f"{path.name}: {name}")
    assert found == []
