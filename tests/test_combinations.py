"""Each process, domain, solver and model piece works with the others, or is refused when built."""

import numpy as np
import pymc as pm
import pytest
from cell_checks import Point, check_law, check_sampler_can_start, law_error
from cell_table import (
    PAGE,
    covering,
    half_in_ci,
    selected_cells,
    selected_table,
    table,
    working_cells,
)
from cells import ADDITIVE_PIECES, ALL_PIECES, Cell
from support import assert_mean, condition, transported_draws

import pymc_bnp as bnp


@pytest.mark.long
@pytest.mark.parametrize("piece", ALL_PIECES)
def test_the_page_lists_what_builds_and_the_rest_names_a_remedy(piece):
    is_current = table(piece) in PAGE.read_text(encoding="utf-8")
    assert is_current, "Run python tests/benchmarks/combinations.py table"


@pytest.mark.parametrize("cell", half_in_ci(covering(working_cells())), ids=str)
def test_the_model_has_the_prior_that_was_named(cell):
    check_law(cell)


@pytest.mark.long
@pytest.mark.parametrize("cell", covering(working_cells(ADDITIVE_PIECES)), ids=str)
def test_groups_weights_and_formulas_keep_the_prior_that_was_named(cell):
    check_law(cell)


@pytest.mark.long
def test_the_page_lists_which_selected_cases_build():
    is_current = selected_table() in PAGE.read_text(encoding="utf-8")
    assert is_current, "Run python tests/benchmarks/combinations.py table"


@pytest.mark.long
@pytest.mark.parametrize("cell", selected_cells(), ids=str)
def test_a_selected_case_has_the_prior_that_was_named(cell):
    check_law(cell)


@pytest.mark.long
@pytest.mark.parametrize("cell", [one for one in selected_cells() if one.solver == "auto"], ids=str)
def test_a_sampler_can_start_on_a_selected_case(cell):
    check_sampler_can_start(cell)


@pytest.mark.parametrize("solver", ["basis", "markov"])
def test_the_check_sees_another_prior(solver):
    named, built = (
        Cell("Regression", one, "1 input", solver) for one in ("SqExp()", "Brownian(1)")
    )
    assert law_error(Point(named, built.build())) > 0.01


def test_a_latent_of_many_inputs_and_rows_is_not_put_on_a_narrow_basis():
    with pm.Model() as model:
        bnp.RescaledSqExp("f", np.random.default_rng(0).uniform(size=(5001, 3)))
    assert type(model["f_coef"].owner.op.field.expansion).__name__ == "SparseExpansion"


def trend_and_season(x, y, trend):
    process = bnp.Sum(trend=trend, season=bnp.SqExp(3, 1, domain=bnp.Circle(1)))
    with pm.Model() as model:
        bnp.Regression("y", process, x, observed=y, sigma=0.3, mean=0)
    return process, model


def test_a_trend_and_a_season_take_a_basis_that_forecasts_as_the_process_does():
    rng, x = np.random.default_rng(0), np.linspace(0, 30, 600)
    trend = bnp.Brownian(1, scale=500.0)
    y = trend.draw(x, random_seed=0)[0].values + np.sin(2 * np.pi * x) + 0.3 * rng.normal(size=600)
    process, model = trend_and_season(x, y, trend)
    assert type(model["y_coef"].owner.op.field.expansion).__name__ == "BasisExpansion"
    new, on_domain = np.array([-0.5, 12.34, 30.1, 31]), trend.evolve(domain=(0, 30))
    schema = model["y_coef"].owner.op.field.schema
    placed = process.evolve(parts=process.parts | {"trend": on_domain}).place(schema, x[:, None])
    mean, covariance = condition(
        lambda a, b: placed.kernel(a[:, None], b[:, None]), x, y, 0.09, new
    )
    gaps = bnp.predict(transported_draws(model, 400), "y", new).values - mean
    assert_mean(gaps, 0)
    assert_mean(gaps**2, np.diag(covariance))


def test_a_trend_too_rough_for_any_basis_keeps_a_solver_of_its_own():
    x = np.linspace(0, 30, 600)
    y = (trend := bnp.Brownian(scale=100.0)).draw(x, random_seed=0)[0].values
    _, model = trend_and_season(x, y, trend)
    assert model["y_coef"].owner.op.field.expansion.rest.solver_name == "markov"
