"""The pilot's fit of random ordinary problems is sound, or else `diagnose` says that it is not.

cd tests && python -m inference.test_search --seeds 0-199 --cache /tmp/search
"""

import argparse
import json
import signal
import time
import warnings
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from inference.problems import DEGREES, INTERCEPT_SD, Oracle, Problem
from support import central_differences, draws_at

import pymc_bnp as bnp
from pymc_bnp.inference.fits import fit_of

PROBLEMS, MAX_ORACLE_ROWS, MAX_SECONDS = 200, 1_000, 120
MAX_GAP, LEAST_COVERAGE = 10.0, 0.8  # nats, and a share of the rows
DRAWS, CHECKED_ROWS = 30, 300


@dataclass
class Verdict:
    problem: str
    seconds: float = 0.0  # of CPU, to build the model and run its pilot
    solver: str = ""
    gap: float | None = None  # below the oracle's optimum
    coverage: float | None = None
    error: str = ""
    findings: list[str] = field(default_factory=list)

    @property
    def badness(self):
        """Over 1 for an unsound fit."""
        if self.error:
            return np.inf
        if self.gap is None:
            return (1 - self.coverage) / (1 - LEAST_COVERAGE)
        return np.nan_to_num(self.gap / MAX_GAP, nan=np.inf)

    @property
    def is_sound(self):
        return self.badness <= 1 + 1e-9

    @property
    def is_silent(self):
        return not (self.error or self.findings)

    @property
    def has_residual_finding(self):
        return any(one.startswith("The residuals") for one in self.findings)

    def __str__(self):
        score = self.error[:100] or (
            f"coverage {self.coverage:.2f}" if self.gap is None else f"{self.gap:.1f} nats short"
        )
        parts = self.problem, self.solver, f"{self.seconds:.1f} s", score
        return " | ".join([*parts, *(one[:70] for one in self.findings)])


def build(problem):
    """Return the model that a user would write, with no argument to the process."""
    kind, x, y = problem.likelihood, problem.x, problem.y
    with pm.Model() as model:
        if kind == "normal":
            bnp.Regression("f", bnp.SqExp(), x, observed=y)
            return model
        prior = (y.mean(), 2 * y.std()) if kind == "student" else (0, INTERCEPT_SD)
        eta = pm.Normal("intercept", *prior) + bnp.RescaledSqExp("f", x)
        if kind == "student":
            pm.StudentT("y", DEGREES, mu=eta, sigma=pm.HalfNormal("noise", y.std()), observed=y)
        elif kind == "poisson":
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        elif kind == "negbin":
            pm.NegativeBinomial("y", pm.math.exp(eta), pm.Exponential("noise", 0.1), observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    return model


def mode_and_draws(model):
    """Return the pilot's mode, and then normal draws pushed through the transport.

    The user's own variables have no transport, so they stay at the mode.
    """
    start, mode, rng = model.initial_point(0), fit_of(model).unconstrained, np.random.default_rng(0)
    columns = []
    for value in model.value_vars:
        name, centre = model.values_to_rvs[value].name, start[value.name].ravel()
        if name.startswith("f_"):
            columns.append(np.vstack([centre, rng.normal(size=(DRAWS, len(centre)))]))
        else:
            columns.append(np.full((DRAWS + 1, 1), mode[name]))
    return draws_at(model, np.hstack(columns))


@contextmanager
def cpu_limit(seconds):
    def stop(*_):
        raise TimeoutError(f"over {seconds} CPU seconds")

    previous = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def gap_of(problem, idata, cache):
    oracle, path = Oracle(problem), cache / f"optimum_{problem.seed}.json"
    if not path.exists():
        path.write_text(json.dumps(oracle.optimum()))
    mode = idata.posterior.isel(chain=0, draw=0)
    names = [name for name in ("f_bandwidth", "f_scale", "f_sigma", "noise") if name in mode]
    logs = np.log(np.concatenate([mode[name].to_numpy().ravel() for name in names]))
    return float(json.loads(path.read_text())[0] - oracle.evaluate(logs)[0])


def coverage_of(problem, idata):
    rows = np.random.default_rng(0).permutation(len(problem.y))[:CHECKED_ROWS]
    paths = bnp.predict(idata, "f", problem.x[rows]) + idata.posterior.get("intercept", 0)
    paths = paths.to_numpy()[0]
    errors = np.abs(paths.mean(axis=0) - problem.truth[rows])
    return float(np.mean(errors < 1.96 * paths.std(axis=0, ddof=1)))


def judge(problem, cache):
    verdict, start = Verdict(str(problem)), time.process_time()
    try:
        with cpu_limit(MAX_SECONDS), warnings.catch_warnings():
            warnings.filterwarnings("error", "pymc_bnp could not fit")
            expansion = fit_of(model := build(problem)).fields["f_coef"].expansion
        verdict.seconds = time.process_time() - start
        verdict.solver = f"{expansion.solver_name} {expansion.size}"
        idata = mode_and_draws(model)
        findings = bnp.diagnose(idata, show=False)
    except Exception as error:
        verdict.seconds = verdict.seconds or time.process_time() - start
        verdict.error = f"{type(error).__name__}: {error}"
        return verdict
    # These draws are no chain.
    verdict.findings = [one for one in findings if "R-hat" not in one and "effective" not in one]
    if len(problem.y) <= MAX_ORACLE_ROWS:
        verdict.gap = gap_of(problem, idata, cache)
    else:
        verdict.coverage = coverage_of(problem, idata)
    return verdict


def summary(verdicts):
    sound = [one for one in verdicts if one.is_sound]
    silent = sum(one.is_silent for one in verdicts if not one.is_sound)
    lines = [
        f"{len(sound)} of {len(verdicts)} are sound, and {silent} are unsound without a finding.",
        f"{sum(one.has_residual_finding for one in sound)} sound ones have a residual finding.",
        f"The median fit took {np.median([one.seconds for one in verdicts]):.1f} s. The worst ten:",
    ]
    return "\n".join([*lines, *map(str, sorted(verdicts, key=lambda one: -one.badness)[:10])])


@pytest.mark.parametrize("kind", ["normal", "student", "poisson", "negbin", "bernoulli"])
def test_the_oracle_has_the_gradient_of_its_own_density(kind):
    problems = map(Problem.draw, range(PROBLEMS))
    problem = next(one for one in problems if one.likelihood == kind and len(one.y) < 100)
    oracle, logs = Oracle(problem), problem.starts[0]
    expected = central_differences(lambda at: oracle.evaluate(at)[0], logs, 0.02)
    np.testing.assert_allclose(oracle.evaluate(logs)[1], expected, rtol=0.03, atol=0.1)


@pytest.mark.slow
@pytest.mark.long
def test_ordinary_problems_get_sound_fits(tmp_path):
    verdicts = [judge(Problem.draw(seed), tmp_path) for seed in range(PROBLEMS)]
    sound, report = [one for one in verdicts if one.is_sound], summary(verdicts)
    assert len(sound) >= 0.97 * PROBLEMS, report
    assert not any(one.is_silent for one in verdicts if not one.is_sound), report
    assert sum(one.has_residual_finding for one in sound) < 0.05 * len(sound), report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", default=[f"0-{PROBLEMS - 1}"], help="as 7 or 0-19")
    parser.add_argument("--cache", type=Path, required=True, help="keeps the oracle's optima")
    parser.add_argument("--resume", action="store_true", help="reuse the cache's verdicts too")
    options = parser.parse_args()
    options.cache.mkdir(exist_ok=True)
    ranges = [[*map(int, one.split("-"))] for one in options.seeds]
    verdicts = []
    for seed in (seed for ends in ranges for seed in range(ends[0], ends[-1] + 1)):
        path = options.cache / f"verdict_{seed}.json"
        if not (options.resume and path.exists()):
            path.write_text(json.dumps(asdict(judge(Problem.draw(seed), options.cache))))
        verdicts.append(Verdict(**json.loads(path.read_text())))
        print("sound  " if verdicts[-1].is_sound else "UNSOUND", verdicts[-1], flush=True)
    print(summary(verdicts))


if __name__ == "__main__":
    main()
