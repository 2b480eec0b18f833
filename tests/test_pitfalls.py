"""Known faults, on cells that hold each process, domain, solver and model piece."""

import pytest
from cell_table import covering, half_in_ci, working_cells
from cells import Cell
from pitfalls import crossed_with, many_points_need_no_matrix_between_them

# Each cell takes a third of the checks. tests/benchmarks/combinations.py runs many more.
JOBS = crossed_with(covering(working_cells(), together=1))[::3]


@pytest.mark.parametrize("job", half_in_ci(JOBS), ids=lambda job: f"{job[0].__name__}: {job[1]}")
def test_pitfall(job):
    check, cell = job
    check(cell)


def test_an_exact_series_predicts_many_points_in_chunks():
    many_points_need_no_matrix_between_them(Cell("Latent", "Matern(1.5)", "Circle", "exact"))
