"""The time axis of a survival model, against SciPy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from pymc_bnp.domains.follow_up import FollowUp
from pymc_bnp.domains.plateaus import Plateaus
from pymc_bnp.domains.timeline import Hazards, Timeline, choose_unit


@st.composite
def follow_ups(draw):
    """Times in any unit, skewed or not, rounded or not, with or without late entry."""
    rng, count = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(2, 60))
    exits = rng.exponential(size=count) ** draw(st.sampled_from([0.1, 1, 6]))
    exits = np.floor(3 * exits) if draw(st.booleans()) else exits
    exits[0] += draw(st.sampled_from([1, 1e6]))
    events = rng.random(count) < 0.7
    events[1] = True
    entries = exits * rng.random(count) * draw(st.sampled_from([0, 0.9]))
    unit = 10.0 ** draw(st.integers(-9, 9))
    return FollowUp.read(unit * exits, events, unit * entries)


def timeline_of(follow_up):
    plateaus = Plateaus.find(follow_up)
    unit = choose_unit(follow_up.within(*plateaus.bounds))
    return Timeline.over(follow_up, unit, 32, 0.0, plateaus)


@given(follow_ups())
def test_the_nodes_span_the_follow_up_and_no_event_is_on_a_plateau(follow_up):
    timeline, times = timeline_of(follow_up), follow_up.event_times
    assert np.isfinite(timeline.nodes).all() and (np.diff(timeline.nodes) > 0).all()
    assert timeline.nodes[0] <= min(follow_up.entry.min(), timeline.earliest(times).min())
    assert timeline.nodes[-1] >= follow_up.exit.max()
    assert not timeline.plateaus.log_factors(times).any()


@given(follow_ups())
def test_the_cumulative_hazard_is_the_hazards_integral_and_can_be_inverted(follow_up):
    timeline, rng = timeline_of(follow_up), np.random.default_rng(0)
    nodes = timeline.nodes
    hazards = Hazards(timeline, values := rng.lognormal(size=(3, len(nodes))))
    times, curves = rng.uniform(nodes[0], 1.5 * nodes[-1], 5), rng.integers(3, size=5)
    totals = hazards.cumulative(curves, times)
    for time, curve, total in zip(times, curves, totals, strict=True):
        grid = np.r_[nodes[nodes < time], time]
        heights = np.interp(grid, nodes, values[curve])
        np.testing.assert_allclose(hazards.at(curve, time), heights[-1])
        np.testing.assert_allclose(total, integrate.trapezoid(heights, grid))
    np.testing.assert_allclose(hazards.inverse(curves, totals), times, atol=1e-9 * nodes[-1])


def test_kaplan_meier_is_scipys_with_ties_and_zeros():
    rng = np.random.default_rng(0)
    exits, events = np.floor(rng.exponential(4, 80)), rng.random(80) < 0.7
    times, estimate = FollowUp.read(exits, events).kaplan_meier()
    expected = stats.ecdf(stats.CensoredData.right_censored(exits, ~events)).sf.evaluate(times)
    np.testing.assert_allclose(estimate, expected)


def test_kaplan_meier_counts_a_subject_only_after_its_entry():
    follow_up = FollowUp.read([1, 2, 4, 5], [1, 1, 1, 0], [0, 0, 2, 0])
    np.testing.assert_allclose(follow_up.kaplan_meier()[1], [2 / 3, 1 / 3, 1 / 6])
