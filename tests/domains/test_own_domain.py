"""A domain that is defined in one file is fitted, integrated and plotted with no other change."""

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
from scipy.integrate import simpson
from support import transported_draws

import pymc_bnp as bnp
from pymc_bnp.domains.manifold import Manifold, Space

ANGLES = np.linspace(0, np.pi, 20)


class Semicircle(Manifold):
    """Half of the circle of radius 2, by its angle, so that a length is twice an angle."""

    def fit(self, schema, points, keys):
        return FittedSemicircle(schema.locate(keys), np.zeros(1), np.array([4 * np.pi]))


@dataclass(frozen=True, eq=False)
class FittedSemicircle(Space):
    label = "Semicircle"

    def eigenvalues(self, count):
        return (np.arange(count) / 2) ** 2

    def functions(self, size, points, derivative=None):
        k = np.arange(size)[:, None]
        return np.where(k, np.sqrt(2), 1) * np.cos(k * points[:, self.axes[0]])

    def quadrature(self, size):
        return np.pi * (np.arange(size)[:, None] + 0.5) / size, np.full(size, 2 * np.pi / size)

    def plot_coordinates(self, points):
        angles = points[:, self.axes[0]]
        return 2 * np.column_stack([np.cos(angles), np.sin(angles)])


@pytest.fixture(scope="module")
def idata():
    process = bnp.Series(2, 1, domain=Semicircle())
    solver = bnp.solvers.Basis(size=8)
    with pm.Model() as model:
        bnp.Regression("y", process, ANGLES, observed=ANGLES, sigma=0.1, mean=0, solver=solver)
    return transported_draws(model, 5)


def test_an_integral_is_over_its_own_measure(idata):
    angles = np.linspace(0, np.pi, 401)
    expected = simpson(bnp.predict(idata, "y", angles), x=2 * angles)
    np.testing.assert_allclose(bnp.integral(idata, "y"), expected, rtol=1e-9)


def test_a_plot_is_in_its_own_coordinates(idata):
    figure = bnp.plot_function(idata, "y").viz["figure"].item()
    [dots] = figure.axes[0].collections
    x, y = np.asarray(dots.get_offsets()).T
    np.testing.assert_allclose(np.hypot(x, y), 2)
    expected = bnp.predict(idata, "y", np.arctan2(y, x)).mean(("chain", "draw"))
    np.testing.assert_allclose(dots.get_array(), expected, atol=1e-9)
    plt.close(figure)


def test_a_density_says_that_it_has_no_grid_there():
    with pm.Model(), pytest.raises(ValueError, match="not available on a Semicircle"):
        bnp.LogisticGP("y", observed=ANGLES, domain=Semicircle())
