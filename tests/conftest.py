import gc

import matplotlib
import pytensor
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")
# Graphs and compilers make so many objects that the default collects for a fifth of the time.
gc.set_threshold(100_000)
# A rewrite that fails is only logged, and a slower graph would hide it.
pytensor.config.on_opt_error = "raise"
settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    """Test workers already fill the cores."""
    with threadpool_limits(1):
        yield
