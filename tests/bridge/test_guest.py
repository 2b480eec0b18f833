"""The package leaves other models alone, and works wherever PyMC does."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytest
from formats.cases import Cauchy, build, results
from pymc.initial_point import make_initial_point_fn
from pymc.model.transform.optimization import freeze_model
from pymc.model.transform_values import constrain_values
from pytensor.graph.rewriting.utils import rewrite_graph
from support import (
    PYTHON,
    X,
    Y,
    assert_same_mean,
    draws_at,
    logp_and_gradient,
    on_flat_values,
    sample,
)

import pymc_bnp as bnp
from pymc_bnp.bridge import logp_terms as shares
from pymc_bnp.bridge.linking import Held
from pymc_bnp.inference import fits

PACKAGE = Path(bnp.__file__).parent
FOREIGN_MODEL = """
import ctypes, sys
import numpy as np, pymc as pm, pytensor
if sys.argv[1] == "with":
    from pymc_bnp import *

with pm.Model() as model:
    x = pm.Normal("start", shape=())
    for _ in range(40):
        x = x - 0.1 * x
    rate = pm.math.exp(x + pm.HalfNormal("slope") * np.linspace(0, 1, 100))
    pm.Poisson("count", rate, observed=np.arange(100))
    pm.Bernoulli("flag", logit_p=pm.math.log(rate), observed=np.arange(100) % 2)
graphs = [model.logp(), model.dlogp()]
pytensor.dprint(pytensor.function(model.value_vars, graphs, mode="NUMBA"), print_type=True)
"""
ALLOCATOR = """
import numpy, pymc, pymc.gp, numba, pytensor.link.numba.dispatch.basic, tracemalloc
tracemalloc.start()
from pymc_bnp import *
held, peak = tracemalloc.get_traced_memory()
print(peak - held)
"""
KERNEL = """
import numpy as np
from pymc_bnp.bridge.vectorising import Exp
print(Exp().run(np.zeros(1))[0], sum(Exp.forward.stats.cache_hits.values()))
"""


def python(code, *arguments, cwd=None, **environment):
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    return done.stdout


def regression(y=Y, **options):
    with pm.Model() as model:
        bnp.Regression("y", bnp.SqExp(), X, observed=pm.Data("response", y), **options)
    return model


def two_functions():
    with pm.Model() as model:
        mean, log_sd = (
            bnp.RescaledSqExp("f", X),
            bnp.SeriesGP("g", X, solver=bnp.solvers.Basis(size=4)),
        )
        sd = pm.HalfNormal("sd") * pm.math.exp(log_sd)
        pm.Normal("y", pm.Normal("intercept") + mean, sd, observed=Y)
    return model


@pytest.mark.slow
def test_another_model_has_the_same_graph_with_and_without_the_import():
    assert python(FOREIGN_MODEL, "with") == python(FOREIGN_MODEL, "without")


@pytest.mark.parametrize("is_ours", [False, True])
def test_rewrites_visit_a_shared_sum_once_and_only_beside_our_terms(is_ours, monkeypatch):
    visits, summands = [], shares._summands
    monkeypatch.setattr(shares, "_summands", lambda value: visits.append(1) or summands(value))
    with pm.Model() as model:
        x = pm.Normal("start")
        for _ in range(40):
            x = x - 0.1 * x
        pm.Potential("recursion", x)
        if is_ours:
            bnp.Regression("y", bnp.Matern(1.5), X, observed=Y)
    rewrite_graph(model.logp(), include=("canonicalize",))
    assert 0 < len(visits) < 10_000 if is_ours else not visits


@pytest.mark.slow
def test_the_import_frees_no_block_that_would_retune_the_allocator():
    assert int(python(ALLOCATOR)) < 4 * 2**20


@pytest.mark.slow
def test_an_upgraded_helper_is_compiled_anew_and_the_package_is_never_written_to(tmp_path):
    package = shutil.copytree(
        PACKAGE, tmp_path / "pymc_bnp", ignore=shutil.ignore_patterns("__py*")
    )
    # Files in their place keep even root from making the folders that numba's own cache needs.
    for folder in (package, *filter(Path.is_dir, package.rglob("*"))):
        (folder / "__pycache__").touch()
    (blocked := tmp_path / "blocked").touch()
    flags = f"base_compiledir={tmp_path / 'compiled'}"
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))

    def run():
        return python(
            KERNEL, cwd=tmp_path, PYTENSOR_FLAGS=flags, MPLCONFIGDIR=str(tmp_path), **places
        ).split()

    assert [run(), run()] == [["1.0", "0"], ["1.0", "1"]]
    helper = package / "bridge" / "elementary.py"
    helper.write_text(
        helper.read_text("utf-8").replace("return total *", "return 2 * total *"), "utf-8"
    )
    assert run() == ["2.0", "0"]


def test_a_second_thread_waits_for_the_pilot(monkeypatch):
    model, piloting, asked, run_pilot = (
        regression(),
        threading.Event(),
        threading.Event(),
        fits._run_pilot,
    )

    def slow_pilot(model):
        piloting.set()
        asked.wait(60)
        return run_pilot(model)

    def second():
        piloting.wait(60)
        threading.Timer(0.2, asked.set).start()
        return fits.fit_of(model)

    monkeypatch.setattr(fits, "_run_pilot", slow_pilot)
    with ThreadPoolExecutor(2) as pool:
        first, other = pool.submit(fits.fit_of, model), pool.submit(second)
    assert other.result() is first.result()
    assert first.result().blocks


def test_threads_share_one_copy_of_the_arrays_that_compiled_code_points_to():
    def build():
        threading.Event().wait(0.05)
        return (np.zeros(1),)

    held = Held(build)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: held.arrays, range(2))
    assert first is second


@pytest.mark.long
def test_threads_that_sample_one_model_find_the_posterior_that_one_does_alone():
    model, config = regression(), pytensor.config
    # PyTensor changes these flags for all threads while it compiles, and may leave them changed.
    # That alters the rounding, so chains with one seed need not agree draw by draw.
    flags = "mode", "cxx", "traceback__limit", "optdb__max_use_ratio"
    with config.change_flags(**{one: getattr(config, one) for one in flags}):
        with ThreadPoolExecutor(2) as pool:
            fitted = list(pool.map(lambda seed: sample(model, random_seed=seed), (1, 2)))
    alone = sample(regression(), random_seed=3).posterior
    for idata, name in product(fitted, ("y_sigma", "y_bandwidth", "y_scale")):
        assert_same_mean(np.log(idata.posterior[name]), np.log(alone[name]))


@pytest.mark.parametrize("make", [regression, pytest.param(two_functions, marks=pytest.mark.long)])
class TestStartingPoints:
    @staticmethod
    def point(model):
        start = on_flat_values(model, [])[1]
        flat = start + 0.5 * np.random.default_rng(0).normal(size=len(start))
        values = on_flat_values(model, model.value_vars)[0](flat)
        posterior = draws_at(model, [flat]).posterior
        return (
            {value.name: one for value, one in zip(model.value_vars, values, strict=True)},
            {rv.name: posterior[rv.name].values[0, 0] for rv in model.free_RVs},
        )

    @pytest.mark.parametrize("form", ["transformed", "constrained", "both", "mixed"])
    def test_a_whole_point_is_kept_in_any_form(self, make, form):
        values, variables = self.point(model := make())
        # Coefficients that share a transport are given alike, and so the rest alternate.
        pairs = zip(values.items(), variables.items(), strict=True)
        mixed = dict(pair["coef" not in pair[0][0] and i % 2] for i, pair in enumerate(pairs))
        given = {"transformed": values, "constrained": variables, "both": variables | values}
        given["mixed"] = mixed
        found = make_initial_point_fn(model=model, overrides=given[form])(0)
        for name, expected in values.items():
            np.testing.assert_allclose(found[name], expected, atol=1e-5, err_msg=name)

    def test_hyperparameters_start_where_they_are_told(self, make):
        model = make()
        given = {rv.name: 2.63 for rv in model.free_RVs if rv.name.endswith(("scale", "bandwidth"))}
        start = make_initial_point_fn(model=model, overrides=given)(0)
        flat = np.hstack([start[value.name] for value in model.value_vars])
        posterior = draws_at(model, [flat]).posterior
        assert [posterior[name].item() for name in given] == pytest.approx([2.63] * len(given))

    def test_values_are_constrained_all_at_once(self, make):
        values, variables = self.point(model := make())
        logp = logp_and_gradient(model)[0](flat := np.hstack([*values.values()]))[0]
        dataset = az.dict_to_dataset({name: one[None, None] for name, one in values.items()})
        found = constrain_values(dataset, model=model, compile_kwargs=PYTHON)
        for name, expected in variables.items():
            np.testing.assert_allclose(found[name].values[0, 0], expected, atol=1e-6, err_msg=name)
        assert logp_and_gradient(model)[0](flat)[0] == logp  # so the model is as it was


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
def test_sampling_starts_from_a_mode_or_an_initial_point(sampler):
    with pm.Model() as model:  # a joint mode with a learnt scale is no place to start
        bnp.Regression("y", bnp.SqExp(4, 1), X, observed=Y)
    mode = pm.find_MAP(model=model, progressbar=False, compile_kwargs=PYTHON)
    fitted = [
        sample(model, 300, tune=300, initvals=start, nuts_sampler=sampler)
        for start in (model.initial_point(), mode)
    ]
    assert_same_mean(*(one.posterior["y_sigma"] for one in fitted))


@pytest.mark.slow
def test_variational_inference_takes_a_start_and_reports_its_state():
    model = regression()
    fitted = pm.fit(500, model=model, start=model.initial_point(), random_seed=0, progressbar=False)
    assert fitted.state.mean["y_sigma"] == pytest.approx(np.std(Y - np.sin(X)), rel=0.3)


@pytest.mark.slow
def test_moment_matching_is_refused_by_name():
    model = regression()
    size = len(on_flat_values(model, [])[1])
    idata = draws_at(model, np.random.default_rng(0).normal(size=(30, size)))
    pm.compute_log_likelihood(idata, model=model, progressbar=False, compile_kwargs=PYTHON)
    with pytest.raises(NotImplementedError, match="moment_match"), pytest.warns(UserWarning):
        az.loo(idata, moment_match=True, model=model)


def test_a_frozen_model_refits_after_set_data_and_keeps_its_predictive():
    frozen = freeze_model(regression())
    idata = draws_at(frozen, [logp_and_gradient(frozen)[1]])
    pm.sample_posterior_predictive(idata, frozen, progressbar=False, compile_kwargs=PYTHON)
    compiled = len(frozen._cache["_compiled_fn"])
    pm.set_data({"response": Y[::-1]}, frozen)
    fresh = regression()
    pm.set_data({"response": Y[::-1]}, fresh)
    (found, start), (expected, _) = logp_and_gradient(frozen), logp_and_gradient(fresh)
    assert found(start + 0.1)[0] == pytest.approx(expected(start + 0.1)[0], abs=0.01)
    assert len(frozen._cache["_compiled_fn"]) == compiled > 0


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
def test_a_frozen_model_samples_new_data(sampler):
    frozen = freeze_model(regression())
    sample(frozen, 10, tune=10, nuts_sampler=sampler)
    pm.set_data({"response": -Y}, frozen)
    curve = bnp.predict(sample(frozen, 200, tune=200, nuts_sampler=sampler), "y")
    assert np.std(curve.mean(("chain", "draw")) + np.sin(X)) < 0.1  # the noise level


@pytest.mark.slow
def test_new_data_for_a_compiled_nutpie_model_are_refused_in_words(capfd):
    compiled = nutpie.compile_pymc_model(regression()).with_data(response=-Y)
    with pytest.raises(RuntimeError):
        nutpie.sample(compiled, draws=5, chains=1, progress_bar=False)
    assert "Compile it again" in "".join(capfd.readouterr())


SINGLE = ["dates", "exact_latent", "markov", "vecchia_latent", "wavelets", "subspace", "density"]


@pytest.mark.slow
@pytest.mark.parametrize("case", SINGLE)
def test_single_precision_finds_the_same_mode(case):
    def scale():
        model = build(case)
        continuous = {rv for rv in model.free_RVs if "float" in rv.dtype}
        jittered = make_initial_point_fn(model=model, jitter_rvs=continuous)(0)
        assert {one.dtype.name for one in jittered.values()} <= {pytensor.config.floatX, "int64"}
        evaluate, start = logp_and_gradient(model)
        idata = draws_at(model, [start])
        assert np.isfinite(np.r_[evaluate(start)[1], results(case, idata)["new"].ravel()]).all()
        return idata.posterior["f_scale"].item()

    with pytensor.config.change_flags(floatX="float32"):
        single = scale()
    assert single == pytest.approx(scale(), rel=0.05)


@pytest.mark.long
@pytest.mark.parametrize("sampler", ["nutpie", "pymc"])
@pytest.mark.parametrize("case", ["markov", "markov_latent"])
def test_single_precision_gives_the_same_posterior(case, sampler):
    def fit():
        idata = sample(build(case), 400, tune=400, nuts_sampler=sampler)
        return np.dstack(
            [np.log(idata.posterior["f_scale"]), bnp.predict(idata, "f", [2.5], center=True)]
        )

    with pytensor.config.change_flags(floatX="float32"):
        single = fit()
    assert_same_mean(single, fit())


@pytest.mark.slow
def test_a_model_of_many_variables_gets_its_transport():
    with pm.Model() as model:
        slopes = sum(pm.Normal(f"slope_{i}") * np.cos(i * X) for i in range(35))
        pm.Normal("y", bnp.RescaledSqExp("f", X, bandwidth=3, scale=1) + slopes, observed=Y)
    assert fits.fit_of(model).blocks


def test_a_missing_method_of_a_users_process_is_named():
    @dataclass(frozen=True, eq=False)
    class Unfinished(Cauchy):
        pace = bnp.processes.Process.pace

    with pm.Model() as model:
        bnp.Regression("y", Unfinished(), X, observed=Y)
    with pytest.raises(TypeError, match="Unfinished must define `pace`"):
        model.logp()
