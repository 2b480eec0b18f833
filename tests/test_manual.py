"""The code in the README, the docstrings and the manual's pages runs, and says what is true."""

import doctest
import inspect
import re
from importlib import metadata
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytensor
import pytest
import statsmodels.formula.api as smf
from manual_data import FILES, PAGES
from support import PYTHON, X, draws_at

import pymc_bnp as bnp

ROOT = Path(__file__).resolve().parents[1]
# On one worker, which then fits the shared example once.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("manual")]

PUBLIC = [getattr(m, name) for m in (bnp, bnp.solvers, bnp.theory) for name in m.__all__]
EXAMPLES = [
    example
    for value in filter(callable, PUBLIC)
    for example in doctest.DocTestFinder().find(value, module=False)
    if example.examples
]


def run(path, names):
    """Run a page's Python blocks in order, under their own line numbers."""
    text = path.read_text(encoding="utf-8")
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    assert blocks
    for block in blocks:
        exec(compile("\n" * text.count("\n", 0, block.start(1)) + block[1], path, "exec"), names)
    return names


def pilot_draws(*_, model=None, **__):
    """Stand in for `pm.sample` with normal draws through the transforms, which compiles nothing."""
    model, rng = pm.modelcontext(model), np.random.default_rng(0)
    point = model.initial_point(0)
    values = [point[value.name].ravel() for value in model.value_vars]
    spread = np.concatenate([np.full(one.size, one.dtype.kind == "f") for one in values])
    return draws_at(model, np.concatenate(values) + spread * rng.normal(size=(60, len(spread))))


@pytest.fixture(scope="module")
def shared_names():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pm, "sample", pilot_draws)
        return run(ROOT / "docs" / "api.md", {"__name__": "__main__"})


@pytest.fixture
def names(shared_names, monkeypatch, tmp_path):
    monkeypatch.setattr(pm, "sample", pilot_draws)
    monkeypatch.chdir(tmp_path)
    with pytensor.config.change_flags(**PYTHON):
        yield dict(shared_names)
    plt.close("all")


def test_readme_agrees_with_least_squares_under_the_real_sampler():
    found = run(ROOT / "README.md", {})
    cars, fit = found["cars"], bnp.predict(found["idata"], "mpg")
    formula = "Miles_per_Gallon ~ cr(Weight, 5) + C(Year) + Origin"
    reference = smf.ols(formula, cars).fit().get_prediction()
    errors = (fit.mean(("chain", "draw")) - reference.predicted_mean) / reference.se_mean
    assert np.abs(errors).max() < 4.5
    assert np.sqrt(np.mean(errors**2)) < 1


@pytest.mark.long
def test_a_rate_is_recovered_with_the_samplers_defaults():
    year = np.arange(1900, 2020)
    truth = np.exp(2 + np.sin(year / 12))
    with pm.Model():
        log_rate = pm.Normal("intercept", 0, 5) + bnp.RescaledSqExp("f", year)
        pm.Poisson("count", pm.math.exp(log_rate), observed=np.random.default_rng(0).poisson(truth))
        idata = pm.sample()
    rate = np.exp(bnp.predict(idata, "f", year) + idata.posterior["intercept"])
    errors = (rate.mean(("chain", "draw")) - truth) / rate.std(("chain", "draw"))
    assert np.abs(errors).max() < 4.5
    assert np.sqrt(np.mean((rate.mean(("chain", "draw")) / truth - 1) ** 2)) < 0.2


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_docstring_example(example, names):
    example.globs = names
    assert not doctest.DocTestRunner(verbose=False).run(example).failed


def test_public_names_describe_their_arguments_and_results_and_have_examples():
    unmade = bnp.Process, bnp.solvers.Solver, bnp.PatternStep, bnp.TailStep  # by users, as a rule
    for value in (one for one in filter(callable, PUBLIC) if one not in unmade):
        sections = re.findall(r"^(\w+)\n-{3,}$", inspect.getdoc(value), re.MULTILINE)
        wanted = (
            {"Parameters", "Returns", "Examples"} if inspect.isfunction(value) else {"Examples"}
        )
        assert wanted <= set(sections), value.__name__
    assert bnp.__version__ == metadata.version("pymc-bnp")


@pytest.mark.parametrize("page", PAGES)
def test_page_runs(page, names):
    for path in FILES.keys() & set(map(str, PAGES[page].values())):
        FILES[path].to_parquet(path)
    run(ROOT / "docs" / f"{page}.md", names | PAGES[page])


@pytest.mark.parametrize(
    ("theirs", "ours", "error"),
    [
        (4 * pm.gp.cov.ExpQuad(1, ls=2), bnp.SqExp(ls=2, scale=2), 1e-9),
        (pm.gp.cov.Matern52(1, ls=2), bnp.Matern(2.5, ls=2, scale=1), 1e-9),
        (pm.gp.cov.Exponential(1, ls=2), bnp.Matern(0.5, ls=4, scale=1), 1e-5),
        (pm.gp.cov.Linear(1, c=5) * 0.01, bnp.Linear(1), 1e-9),
        (
            pm.gp.cov.Periodic(1, 7, ls=0.3),
            bnp.SqExp(ls=0.3 * 7 / np.pi, scale=1, domain=bnp.Circle(7)),
            0.04,
        ),
    ],
)
def test_table_of_pymc_covariances(theirs, ours, error):
    np.testing.assert_allclose(ours.covariance(X), theirs(X[:, None]).eval(**PYTHON), atol=error)
