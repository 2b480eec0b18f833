"""A formula is the Gaussian process that its terms name, and says what is wrong with it."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from support import at_centre, logp_and_gradient, sqexp, transported_draws

import pymc_bnp as bnp

_rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": _rng.uniform(0, 10, 240),
        "dose in mg": _rng.uniform(1, 3, 240),
        "z": _rng.normal(size=240),
        "kind": _rng.choice(["b", "a", "c"], 240),
        "subject": np.arange(240) // 6 + 100,
        "rater": _rng.integers(0, 450, 240),
    }
)
Y = np.sin(FRAME["x"]) + FRAME["z"] + _rng.normal(size=40).repeat(6) + _rng.normal(0, 0.3, 240)
SMOOTH = "s(x, ls=2, scale=1)"


def regression(formula, frame=FRAME, y=Y, **options):
    with pm.Model() as model:
        bnp.Regression("y", formula, frame, observed=y, sigma=0.3, **options)
    return model


def centre(model, *arguments, **options):
    return bnp.predict(at_centre(model), "y", *arguments, **options).to_numpy()[0, 0]


def solvers(model):
    field = model["y_coef"].owner.op.field
    return field.expansion.term_solvers(len(field.process.terms))


def same(name):
    return np.equal.outer(*[FRAME[name].to_numpy()] * 2)


def kernel(name, ls, scale=1.0):
    return sqexp(*[FRAME[name].to_numpy()] * 2, ls, scale)


def centred(covariance):
    projection = np.eye(len(covariance)) - 1 / len(covariance)
    return projection @ covariance @ projection


_Z = np.outer(FRAME["z"], FRAME["z"])
_DOSE = np.log(FRAME["dose in mg"]).to_numpy()
COVARIANCES = {
    SMOOTH: centred(kernel("x", 2)),
    "s(log(`dose in mg`), ls=0.5, scale=2)": centred(sqexp(_DOSE, _DOSE, 0.5, 2)),
    f"z:{SMOOTH}": _Z * kernel("x", 2),
    "s(x, by=kind, ls=2, scale=1)": same("kind") * kernel("x", 2),
    "s(x, by=subject, ls=3, scale=0.5)": same("subject") * kernel("x", 3, 0.5),
    "re(subject, scale=0.8)": 0.64 * same("subject"),
    "re(subject, z, scale=0.5)": 0.25 * same("subject") * _Z,
    "ti(x, z, ls=3, scale=1)": centred(kernel("x", 3)) * centred(kernel("z", 3)),
    f"{SMOOTH}:s(z, ls=3, scale=1)": centred(kernel("x", 2) * kernel("z", 3)),
    "re(rater, scale=0.4)": 0.16 * same("rater"),
}
_TERMS = list(COVARIANCES)


@pytest.mark.parametrize(
    "terms", [_TERMS[:4], _TERMS[7:9], [_TERMS[0], *_TERMS[3:7]], [_TERMS[4], _TERMS[9]]]
)
def test_each_term_has_the_posterior_mean_of_a_dense_fit(terms):
    idata = at_centre(regression("0 + " + " + ".join(terms)))
    solved = np.linalg.solve(sum(COVARIANCES[one] for one in terms) + 0.09 * np.eye(len(Y)), Y)
    for term in terms:
        found = bnp.predict(idata, "y", term=term)[0, 0]
        np.testing.assert_allclose(found, COVARIANCES[term] @ solved, atol=0.01)


@pytest.mark.parametrize("ls", [0.3, 3.0, 100.0])
def test_a_seasons_scale_is_its_standard_deviation_however_smooth_it_is(ls):
    model = regression(f"0 + s(x, period=6, ls={ls}, scale=0.7)")
    frequencies = 2 * np.pi / 6 * np.arange(1, 40)
    shares = special.softmax(-((ls * frequencies) ** 2) / 2)
    lags = np.subtract.outer(*[FRAME["x"].to_numpy()] * 2)
    covariance = centred(0.49 * np.cos(lags[..., None] * frequencies) @ shares)
    expected = covariance @ np.linalg.solve(covariance + 0.09 * np.eye(len(Y)), Y)
    np.testing.assert_allclose(centre(model), expected, atol=1e-3)


def with_far_values(rows, *far):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": np.r_[far, rng.uniform(0, 10, rows)]})
    return frame, np.sin(frame["x"]) + rng.normal(0, 0.3, len(frame))


def test_far_values_leave_a_smooth_on_a_small_basis_and_change_no_covariance():
    frame, y = with_far_values(1100, -1e7, 5e3, 5e3 + 1)
    with pm.Model() as model:
        bnp.Regression("y", "s(x)", frame, observed=y)
    field = model["y_coef"].owner.op.field
    assert solvers(model) == ["basis", "basis"] and field.expansion.size < 500

    term, x = field.process.terms[1], frame["x"].to_numpy()
    bandwidth = term.domain.span[0] / np.sqrt(2) / 1.5
    term = term.map(lambda name, _: bandwidth if name == "bandwidth" else 1.0)
    basis, expected = field.expansion.bases[1], centred(sqexp(x, x, 1.5))
    root = np.exp(term.log_weights(basis))[:, None] * term.features(basis, x[:, None])
    np.testing.assert_allclose(root.T @ root, expected, atol=2e-3)
    np.testing.assert_allclose(term.kernel(*[x[:9, None]] * 2), expected[:9, :9], atol=1e-9)


@pytest.mark.slow
def test_beside_a_far_value_a_smooth_has_its_slopes_and_is_forecast():
    idata = transported_draws(regression("s(x)", *with_far_values(200, 5e3)), 40)
    x = np.array([2.0, 7.0, 2000.0, 5e3])
    up, down = (bnp.predict(idata, "y", x + h).to_numpy() for h in (1e-4, -1e-4))
    slopes = bnp.predict(idata, "y", x, derivative=1)
    np.testing.assert_allclose(slopes, (up - down) / 2e-4, atol=1e-5)
    found = bnp.predict(idata, "y", [2.0, 5e3, 5e3 + 30, -30.0], random_seed=0)[0]
    assert abs(found[:, 0].mean() - np.sin(2)) < 4 * found[:, 0].std()
    assert found[:, 1].std() < 0.45 < found[:, 2:].std("draw").min()


def test_many_groups_are_transported_to_a_standard_normal():
    model = regression(f"z + {SMOOTH} + {_TERMS[4]} + {_TERMS[5]}")
    evaluate, start = logp_and_gradient(model)
    z = np.random.default_rng(0).normal(size=len(start))
    # Features that the data hardly inform are left out of the blocks.
    assert np.linalg.norm(evaluate(z)[1] + z) < 0.25 * np.linalg.norm(z)
    assert np.abs(evaluate(0 * z)[1]).max() < 0.02


def test_processes_give_what_the_formula_does():
    process = bnp.Sum(
        curves=bnp.Grouped(bnp.SqExp(ls=2, scale=1, active_dims="x"), "kind"),
        slope=bnp.Varying(bnp.SqExp(ls=2, scale=1, active_dims="x"), "z"),
        effects=bnp.Effects("subject", scale=0.8),
    )
    expected = sum(COVARIANCES[_TERMS[i]] for i in (2, 3, 5))
    np.testing.assert_allclose(process.covariance(FRAME), expected, atol=1e-12)
    found = centre(regression(process, mean=0.0))
    solved = np.linalg.solve(expected + 0.09 * np.eye(len(Y)), Y)
    np.testing.assert_allclose(found, expected @ solved, atol=0.01)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.floats(-9, 9), st.floats(-1e4, 1e4))
def test_slopes_and_factors_are_least_squares_in_any_units(exponent, origin):
    frame = FRAME.assign(z=10**exponent * (FRAME["z"] + origin))
    dummies = pd.get_dummies(FRAME["kind"]).to_numpy(float)
    matrix = np.c_[dummies, dummies * FRAME[["z"]].to_numpy(), _DOSE]
    found = centre(regression("kind * z + log(`dose in mg`)", frame))
    np.testing.assert_allclose(found, matrix @ np.linalg.lstsq(matrix, Y)[0], atol=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("smooth", [SMOOTH, "s(x, process=Matern(1.5, ls=2, scale=1))"])
@pytest.mark.parametrize("others", ["", " + kind + z + offset(log(`dose in mg`))"])
def test_smooths_are_centred_over_the_fitted_rows_and_the_terms_add_up(smooth, others):
    with pytest.warns(UserWarning, match="observed or an input is missing in 61 of 240 rows"):
        frame = FRAME.assign(x=FRAME["x"].mask(FRAME.index == 239))
        model = regression(smooth + others, frame, Y.mask(FRAME.index < 60))
    idata = transported_draws(model, 3)
    terms = [
        bnp.predict(idata, "y", term=one) for one in f"Intercept + {smooth}{others}".split(" + ")
    ]
    assert terms[1].sizes["point"] == 179
    np.testing.assert_allclose(terms[1].mean("point"), 0, atol=1e-4)
    np.testing.assert_allclose(sum(terms), bnp.predict(idata, "y"), atol=1e-4)


@pytest.fixture(scope="module")
def fit():
    formula = f"kind + {SMOOTH} + z:{SMOOTH} + {_TERMS[4]} + offset(log(`dose in mg`))"
    return transported_draws(regression(formula), 200)


def test_a_term_needs_only_its_own_columns(fit):
    whole = bnp.predict(fit, "y", FRAME[:6], term=SMOOTH)
    for x in (FRAME["x"][:6], FRAME["x"][:7].tolist(), {"x": FRAME["x"][:6]}):
        xr.testing.assert_allclose(
            bnp.predict(fit, "y", x, term="s(x,ls=2,scale=1)")[..., :6], whole
        )
    others = bnp.predict(fit, "y", FRAME[:6].drop(columns="subject"), exclude=_TERMS[4])
    own = bnp.predict(fit, "y", FRAME[:6], term=_TERMS[4])
    total = bnp.predict(fit, "y", FRAME[:6], transform=np.exp)
    np.testing.assert_allclose(np.exp(others + own), total)
    with pytest.raises(ValueError, match=r"lacks the columns \['subject'\]"):
        bnp.predict(fit, "y", FRAME.drop(columns="subject"))
    with pytest.raises(ValueError, match=r"'d' in row 0, which is not a fitted level"):
        bnp.predict(fit, "y", FRAME.assign(kind="d"))


def test_a_derivative_follows_the_product_rule(fit):
    rows = FRAME[:4]
    for name in ("x", "z"):
        up, down = (
            bnp.predict(fit, "y", rows.assign(**{name: rows[name] + h})) for h in (1e-4, -1e-4)
        )
        found = bnp.predict(fit, "y", rows, derivative={name: 1})
        np.testing.assert_allclose(found, (up.data - down.data) / 2e-4, atol=1e-5)


def test_new_levels_are_drawn_from_the_prior_within_the_box_and_beyond(fit):
    new = pd.DataFrame({"subject": np.arange(-50, 0).repeat(3), "x": [4.0, 6.0, 13.0] * 50})
    found = bnp.predict(fit, "y", new, term=_TERMS[4])
    assert found["subject"].to_numpy().tolist() == new["subject"].tolist()
    draws, expected = found.to_numpy().reshape(-1, 3), sqexp(*[new["x"][:3].to_numpy()] * 2, 3, 0.5)
    np.testing.assert_allclose(draws.T @ draws / len(draws), expected, atol=4.5 * 0.25 * 0.0142)


@pytest.mark.slow
def test_one_smooth_is_forecast_and_saved_draws_predict_the_same(fit, tmp_path):
    fit.to_netcdf(tmp_path / "fit.nc")
    opened, far = xr.open_datatree(tmp_path / "fit.nc"), FRAME[:2].assign(x=[3.0, 40.0])
    xr.testing.assert_allclose(bnp.predict(opened, "y", far), bnp.predict(fit, "y", far))
    spread = bnp.predict(fit, "y", {"x": [40.0]}, term=SMOOTH).std().item()
    assert spread == pytest.approx(1, abs=0.25)


def test_a_factor_has_a_column_for_each_level_unless_it_has_contrasts():
    def effects(formula, term):
        return centre(regression(formula), {"kind": [*"abc"]}, term=term)

    means = Y.groupby(FRAME["kind"]).mean().to_numpy()
    np.testing.assert_allclose(effects("0 + kind", "kind"), means, atol=2e-3)
    np.testing.assert_allclose(effects("kind", "kind"), means - means[0], atol=2e-3)
    term = "C(kind, contr.treatment('b'))"
    np.testing.assert_allclose(effects(f"0 + {term}", term), means * [1, 0, 1], atol=2e-3)


def test_a_formula_sees_the_objects_of_its_caller():
    rough = bnp.Matern(0.5, ls=2, scale=1)
    with pm.Model() as model:
        bnp.Regression("y", "s(x, process=rough) + z", FRAME, observed=Y, sigma=0.3)
    assert model["y_coef"].owner.op.field.process.terms[-1].nu == rough.nu
    assert solvers(model) == ["basis", "basis", "markov"]


@pytest.mark.slow
def test_the_markov_solver_takes_a_season():
    season = bnp.SqExp(ls=1, scale=1, domain=bnp.Circle(2 * np.pi))
    process, x = bnp.Matern(1.5, ls=3, scale=1) + season, FRAME["x"][:80]
    covariance = process.covariance(x)
    expected = covariance @ np.linalg.solve(covariance + 0.09 * np.eye(80), Y[:80])
    for solver in ("markov", "auto"):
        model = regression(process, x, Y[:80], solver=solver, mean=0.0)
        assert solvers(model) == ["markov", "basis"]
        np.testing.assert_allclose(centre(model), expected, atol=0.01)


def test_a_regression_leaves_out_rows_that_lack_an_input_or_a_group():
    process, x, by = bnp.SqExp(ls=2, scale=1, domain=(0, 10)), FRAME["x"], FRAME["kind"]
    with pytest.warns(UserWarning, match="^an input is missing in 2 of 240 rows"):
        model = regression(process, x.mask(x.index == 0), by=by.mask(x.index == 1))
    np.testing.assert_allclose(centre(model), centre(regression(process, x[2:], Y[2:], by=by[2:])))


def test_latent_refuses_missing_inputs_and_says_how_to_drop_them():
    frame = FRAME.assign(kind=FRAME["kind"].mask(FRAME.index == 7), z=np.nan)
    with pm.Model(), pytest.raises(ValueError, match=r"row 7.*dropna\(subset=\['kind'\]\)"):
        bnp.Latent("f", "s(x) + kind", frame)


@pytest.mark.parametrize(
    ("formula", "position", "message"),
    [
        ("s(x) + s(subjct)", 9, "no column 'subjct'. Did you mean 'subject'?"),
        ("s(x) + Kind", 7, "Did you mean 'kind'?"),
        ("y ~ s(x)", 2, "Give the response as observed="),
        ("z + s(x", 4, "Formula ended"),
        ("z + dose in mg", 4, "backticks"),
        ("s(x, k=10)", 5, "The data choose each basis"),
        ("s(x, perod=3)", 5, "Did you mean 'period'?"),
        ("z + te(x, z)", 4, "already gives each input a bandwidth"),
        ("s(x) + (1 | kind)", 10, "re(g)"),
        ("s(kind)", 2, "holds text"),
        ("s(x, process=Materm())", 13, "Did you mean 'Matern'?"),
        ("s(x, period='1 year')", 5, "no fixed length of time"),
        ("z + I(x * z)", 4, "add a column to x"),
    ],
)
def test_a_mistake_is_named_with_its_position(formula, position, message):
    with pytest.raises(ValueError, match=f"At position {position} of the formula") as caught:
        regression(formula)
    assert message in str(caught.value)


@pytest.mark.parametrize("alpha", [2.0, 1e6])
def test_the_pilot_measures_overdispersion(alpha):
    mean = np.exp(2 + np.sin(FRAME["x"]))
    counts = np.random.default_rng(1).negative_binomial(alpha, alpha / (alpha + mean))
    with pm.Model() as model:
        pm.Poisson("count", pm.math.exp(bnp.Latent("y", SMOOTH, FRAME)), observed=counts)
    report = bnp.posterior.draws.Draws(at_centre(model), "y").report
    expected = 1 + np.sum(mean**2) / np.sum(mean) / alpha
    assert report.dispersion == (pytest.approx(expected, rel=0.4) if alpha < 10 else None)
    covariance = COVARIANCES[SMOOTH] * mean.to_numpy()
    hat = np.linalg.solve(np.eye(len(mean)) + covariance + 64 * mean.to_numpy(), covariance)
    assert report.degrees_of_freedom[1] == pytest.approx(np.trace(hat), abs=0.3)


def test_names_and_labels_may_leave_out_what_sets_the_prior():
    weighted = "z:s(`dose in mg`, process=SqExp(ls=[1][0]), by=kind)"
    model = regression(f"s(x, ls=2) + s(x, ls=max(5, 1)) + {weighted}")
    scales = [rv.name for rv in model.free_RVs if rv.name.endswith("scale")]
    assert scales == ["y_s_x_scale", "y_s_x_2_scale", "y_z_s_dose_in_mg_by_kind_scale"]
    draws = at_centre(model)
    short = bnp.predict(draws, "y", term="z:s(`dose in mg`, by=kind)")
    np.testing.assert_array_equal(short, bnp.predict(draws, "y", term=weighted))
    with pytest.raises(ValueError, match="term must be among"):
        bnp.predict(draws, "y", term="s(x)")
