"""Simulation-based calibration. The false alarms of each test total under 1% for any seed."""

from collections import defaultdict

import numpy as np
import pytest
from calibration import CASES, calibrate, p_value
from scipy import special

from pymc_bnp.inference.transforms import Transport

LEVEL, REPLICATES = 1e-4, 45  # the level of each of fewer than 100 p-values


@pytest.mark.long
@pytest.mark.parametrize("is_approximate", [False, True])
def test_ranks_are_uniform(is_approximate):
    p_values, pooled = {}, defaultdict(list)
    for key in (key for key in CASES if key.endswith("200") == is_approximate):
        for name, ranks in calibrate(key, REPLICATES)[0].items():
            p_values[key, name] = p_value(ranks)
            pooled[name] += ranks
    p_values |= {name: p_value(ranks) for name, ranks in pooled.items()}
    print({key: float(f"{p:.2g}") for key, p in p_values.items()})
    assert len(p_values) * LEVEL < 0.01
    assert not {name: p for name, p in p_values.items() if not p > LEVEL}


@pytest.mark.long
def test_a_transport_without_its_jacobian_is_caught(monkeypatch):
    right = Transport.log_jac_det
    monkeypatch.setattr(Transport, "log_jac_det", lambda *arguments: 0 * right(*arguments))
    ranks, _ = calibrate("sequence-diagonal", REPLICATES)
    assert min(map(p_value, ranks.values())) < LEVEL


def test_the_p_value_holds_its_level_and_sees_a_shift_or_a_wrong_width():
    scores = np.random.default_rng(0).normal(size=(400, REPLICATES))

    def share_below(level, scores):
        return np.mean([p_value(special.ndtr(row)) < level for row in scores])

    assert share_below(0.1, scores) < 0.1 + 4.5 * np.sqrt(0.1 * 0.9 / len(scores))
    for wrong in (scores + 0.85, 1.8 * scores, scores / 2.2):
        assert share_below(LEVEL, wrong) > 0.9
