"""A density's basis grows to what its sample shows, under any process and on any domain."""

import numpy as np
import pytest
from scipy import sparse, stats
from support import at_centre, read_data
from test_densities import density_model
from test_density_defaults import total_variation

import pymc_bnp as bnp
from pymc_bnp.domains import graph
from pymc_bnp.domains.sphere import to_degrees
from pymc_bnp.models.density import sizing
from pymc_bnp.solvers.base import TooLargeError


def size_of(model):
    return model["y_coef"].owner.op.field.expansion.size


def lines(count, peaks, width):
    """Return a sample of narrow peaks, new points, and the true density there."""
    rng = np.random.default_rng(0)
    centres = rng.uniform(0.05, 0.95, peaks)
    values, new = (rng.normal(rng.choice(centres, size), width) for size in (count, 2000))
    return values, new, stats.norm(centres, width).pdf(new[:, None]).mean(axis=1)


def path(count, **options):
    return bnp.Graph(sparse.eye_array(count, k=1) + sparse.eye_array(count, k=-1), **options)


def on_few_nodes(count):
    rng, masses = np.random.default_rng(0), np.zeros(count)
    masses[count // 3 :][:30] = rng.dirichlet(np.full(30, 0.7))
    values, new = rng.choice(count, (2, 3000), p=masses)
    return values, new, masses[new]


@pytest.mark.parametrize("process", [bnp.Series(), bnp.Matern(), bnp.SqExp() + bnp.Linear()])
def test_an_ordinary_sample_keeps_a_small_basis(process):
    values = np.random.default_rng(0).beta(2, 5, 300)
    assert size_of(density_model(values, process, domain=(0, 1))) < 250


@pytest.mark.long
@pytest.mark.parametrize(
    ("process", "peaks", "width"),
    [(bnp.Series(), 60, 4e-4), (bnp.Matern(1.5), 60, 4e-4), (bnp.SqExp() + bnp.Linear(), 30, 1e-3)],
)
def test_many_narrow_peaks_are_followed(process, peaks, width):
    values, new, density = lines(3000, peaks, width)
    idata = at_centre(density_model(values, process, domain=(0, 1)))
    assert total_variation(idata, new, density) < 0.12


@pytest.mark.long
@pytest.mark.parametrize("resolution", [None, 0.254])
def test_a_rounded_sample_has_room_for_the_pilots_rougher_mode(resolution):
    """No wet day has under 0.3 mm, and the cells' likelihood sharpens that edge."""
    rain = read_data("seattle_weather")["precipitation"].loc[lambda amounts: amounts > 0]
    idata = at_centre(density_model(rain, domain=(0, None), resolution=resolution))
    share = (rain > 5).mean()
    found = bnp.integral(idata, "y", lambda amounts: amounts > 5).item()
    assert abs(found - share) < 2 * np.sqrt(share * (1 - share) / len(rain))


@pytest.mark.long
def test_mass_on_a_few_nodes_of_a_large_graph_is_followed():
    values, new, masses = on_few_nodes(700)
    idata = at_centre(density_model(values, bnp.Series(), domain=path(700)))
    assert total_variation(idata, new, masses) < 0.06


@pytest.mark.long
def test_a_graph_gets_more_eigenpairs_unless_their_number_was_given(monkeypatch):
    # The limits of a graph of thousands of nodes, on one that is quick to solve.
    monkeypatch.setattr(graph, "_DENSE", 100)
    monkeypatch.setattr(graph, "_SPARSE_PAIRS", 80)
    values, new, masses = on_few_nodes(300)
    idata = at_centre(density_model(values, domain=path(300)))
    assert total_variation(idata, new, masses) < 0.06
    with pytest.raises(TooLargeError, match=r"Graph\(eigenpairs="):
        density_model(values, domain=path(300, eigenpairs=80))


@pytest.mark.long
def test_detail_past_the_limit_is_refused_when_the_piece_is_built(monkeypatch):
    monkeypatch.setattr(sizing, "MAX_FEATURES", 700)  # which is quicker to reach
    values, *_ = lines(3000, 400, 2e-5)
    with pytest.raises(TooLargeError, match="finer detail than the largest automatic basis"):
        density_model(values, bnp.Series(), domain=(0, 1))


@pytest.mark.long
def test_tight_clusters_over_the_sphere_are_followed():
    rng = np.random.default_rng(0)
    laws = [stats.vonmises_fisher(one, 0.02**-2) for one in stats.uniform_direction(3).rvs(12, rng)]
    values, new = (np.concatenate([law.rvs(100, rng) for law in laws]) for _ in range(2))
    idata = at_centre(density_model(to_degrees(values), domain=bnp.Sphere()))
    density = np.mean([law.pdf(new) for law in laws], axis=0)
    assert total_variation(idata, to_degrees(new), density) < 0.15
