"""Plots of a formula's terms show what `predict` gives."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from additive_fits import (
    CURVES,
    EFFECTS,
    FRAME,
    GROUPS,
    NOISE,
    SEASON,
    SMOOTH,
    VARYING,
    fit,
    mean_of,
    mixed_terms,
    subject_curves,
)
from support import transported_draws

import pymc_bnp as bnp

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("formula reports")]
COST = "cost in $ or $_^"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def axes_of(collection):
    return collection.viz["figure"].item().axes


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_term_has_a_panel_in_its_own_form():
    idata, y = mixed_terms()
    axes = axes_of(bnp.plot_terms(idata, "y", ci_prob=0.5))
    panels = {ax.get_title().replace("\n", " "): ax for ax in axes}
    assert [*panels] == [SMOOTH, f"z + {VARYING}", SEASON, COST, "_kind", GROUPS]
    smooth, varying, season, slope, factor, groups = panels.values()
    smooth.figure.draw_without_rendering()  # fails if a label is read as mathematics

    x, curve = smooth.lines[0].get_data()
    np.testing.assert_allclose(curve, mean_of(idata, {"x": x}, term=SMOOTH), atol=1e-8)
    partial = y - mean_of(idata, exclude=SMOOTH)
    dots = smooth.collections[-1].get_offsets()
    np.testing.assert_allclose(dots[np.argsort(dots[:, 0]), 1], partial[np.argsort(FRAME["x"])])

    w, coefficient = varying.lines[0].get_data()
    np.testing.assert_allclose(coefficient, np.cos(3 * w), atol=0.1)
    assert varying.lines[1].get_ydata() == [0, 0] and varying.get_ylabel() == "coefficient of z"

    dates = pd.DatetimeIndex(season.lines[0].get_xdata())
    assert dates[0].day_of_year == 1 and dates[-1] - dates[0] == pd.Timedelta("365.25D")
    assert np.ptp(season.collections[-1].get_offsets()[:, 0]) <= 365.25

    cost, line = slope.lines[0].get_data()
    expected = bnp.summary(idata, "y").loc[COST, "mean"] * (cost - FRAME[COST].mean())
    np.testing.assert_allclose(line, expected, atol=1e-9)

    assert [one.get_text() for one in factor.get_xticklabels()] == ["$_^$", "_a", "b c"]
    assert factor.lines[0].get_ydata()[0] == 0

    ids = [int(one.get_text()) for one in groups.get_xticklabels()]
    effects = bnp.predict(idata, "y", {"id": ids}, term=GROUPS)[0]
    assert (np.diff(effects.mean("draw")) > 0).all()
    bounds = np.array(groups.collections[0].get_segments())[..., 1]
    np.testing.assert_allclose(bounds, np.quantile(effects, [0.25, 0.75], axis=0).T)


def test_terms_are_chosen_and_transformed_draw_by_draw():
    idata, (_, axes) = mixed_terms()[0], plt.subplots(1, 2)
    bnp.plot_terms(idata, "y", [SMOOTH, GROUPS], transform=np.exp, residuals=False, ax=axes)
    x, curve = axes[0].lines[0].get_data()
    paths = np.exp(bnp.predict(idata, "y", {"x": x}, term=SMOOTH))
    np.testing.assert_allclose(curve, paths.mean(("chain", "draw")))
    np.testing.assert_allclose(*map(sorted, (axes[0].collections[-1].get_offsets()[:, 0], FRAME.x)))
    assert axes[1].lines[1].get_ydata() == [1, 1]
    with pytest.raises(ValueError, match="one Axes for each of the panels"):
        bnp.plot_terms(idata, "y", ax=axes)


def test_many_groups_are_thin_lines_or_small_panels_and_few_are_labelled():
    idata, y = subject_curves()
    [ax] = axes_of(bnp.plot_terms(idata, "y", CURVES))
    assert len(ax.lines) == 12 and legend_of(ax) == ["means for 12 levels of id"]
    x, curve = ax.lines[5].get_data()
    np.testing.assert_allclose(curve, mean_of(idata, {"x": x, "id": 5 + 0 * x}, term=CURVES))

    panels = axes_of(bnp.plot_function(idata, "y"))
    assert [one.get_title() for one in panels] == list(map(str, range(12)))
    dots = panels[5].collections[-1].get_offsets()
    np.testing.assert_allclose(sorted(dots[:, 1]), sorted(y[FRAME["id"] == 5]))

    [ax] = axes_of(bnp.plot_function(idata, "y", by=[5, "new"]))
    assert legend_of(ax) == ["5", "new"]
    fitted, new = (
        np.ptp(one.get_paths()[0].vertices[[400, -400], 1]) for one in ax.collections[::2]
    )
    assert new > 3 * fitted

    [ax] = axes_of(bnp.plot_function(idata, "y", exclude=CURVES))
    x, curve = ax.lines[0].get_data()
    np.testing.assert_allclose(curve, mean_of(idata, {"x": x}, term=["Intercept", SMOOTH]))
    with pytest.raises(ValueError, match="names the column of groups"):
        bnp.plot_function(idata, "y", by="id")


def test_a_piece_with_many_groups_shows_some_in_small_panels():
    labels = np.resize(np.arange(40), len(FRAME))
    y = np.sin(FRAME["x"]) + NOISE
    idata = fit(bnp.SqExp(ls=3, scale=1), y, FRAME["x"], draws=4, by=labels)
    figure = bnp.plot_function(idata, "y").viz["figure"].item()
    assert len(figure.axes) == 36 and figure.get_suptitle().startswith("36 of 40 levels")
    dots = figure.axes[-1].collections[-1].get_offsets()
    np.testing.assert_allclose(sorted(dots[:, 1]), sorted(y[labels == 39]))


def test_a_formula_is_a_function_of_its_one_input_for_each_level():
    x, kinds = FRAME["x"], ["$_^$", "_a", "b c"]
    y = (x - 4) ** 2 + (FRAME["_kind"] == "_a") + np.log(FRAME["exposure"]) + NOISE
    idata = fit("x + I(x ** 2) + _kind + offset(log(exposure))", y, draws=20)
    [ax] = axes_of(bnp.plot_function(idata, "y"))
    ax.figure.draw_without_rendering()
    assert legend_of(ax) == kinds and ax.get_ylabel() == "y without its offset"
    for kind, (x, curve) in zip(kinds, (line.get_data() for line in ax.lines), strict=True):
        np.testing.assert_allclose(curve, (x - 4) ** 2 + (kind == "_a"), atol=0.1)


@pytest.mark.filterwarnings("ignore:.*not drawn")
def test_two_inputs_are_mapped_on_given_axes_and_three_are_skipped():
    plane, cube = "s(w, x, bandwidth=1, scale=1)", "s(x, z, w, process=Linear(1))"
    with pm.Model() as model:
        f = bnp.Latent("y", f"0 + {plane} + {cube}", FRAME)
        pm.Normal("observed", f, 1, observed=EFFECTS[FRAME["id"]])
    idata, (_, axes) = transported_draws(model, 5), plt.subplots(1, 3)
    with pytest.warns(UserWarning, match=r"s\(x, z, w.* is not drawn"):
        [ax, _] = axes_of(bnp.plot_terms(idata, "y"))
    assert (ax.get_title(), ax.get_xlabel(), ax.get_ylabel()) == (plane, "w", "x")
    bnp.plot_function(idata, "y", term=plane, ax=axes[0])
    bnp.plot_function(idata, "y", term=plane, ax=axes[1:])
    assert [one.get_title().split()[-1] for one in axes] == ["mean", "mean", "sd"]


def test_durations_are_drawn_in_days():
    waits = pd.to_timedelta(FRAME["x"], "D").rename("wait")
    idata = fit(bnp.SqExp(2, 1), np.sin(FRAME["x"] / 3) + NOISE, waits, draws=4)
    [ax] = axes_of(bnp.plot_function(idata, "y"))
    assert ax.get_xlabel() == "wait (days)"
    np.testing.assert_allclose(sorted(ax.collections[-1].get_offsets()[:, 0]), sorted(FRAME["x"]))
