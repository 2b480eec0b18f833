"""Bayesian nonparametrics with adaptive Gaussian-process priors, for PyMC."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pymc_bnp import solvers, theory
    from pymc_bnp.domains.circle import Circle, Torus
    from pymc_bnp.domains.graph import Graph
    from pymc_bnp.domains.point_cloud import PointCloud
    from pymc_bnp.domains.sphere import Sphere
    from pymc_bnp.hyperpriors import (
        GammaBandwidth,
        HalfHorseshoe,
        HeatTime,
        SparsityPattern,
        Subspace,
        TemperingNoise,
    )
    from pymc_bnp.inference.pattern_step import PatternStep
    from pymc_bnp.inference.tail_step import TailStep
    from pymc_bnp.models import (
        Latent,
        LogisticGP,
        PointProcess,
        Regression,
        RescaledSqExp,
        SequenceModel,
        SeriesGP,
        Survival,
        describe,
        evaluate,
        temper,
    )
    from pymc_bnp.posterior import (
        credible_ball,
        credible_band,
        diagnose,
        empirical_bayes,
        inclusion,
        integral,
        laplace,
        loo,
        plot_connections,
        plot_density,
        plot_function,
        plot_inclusion,
        plot_survival,
        plot_terms,
        plot_warping,
        point_patterns,
        predict,
        quantile,
        shift_and_rescale,
        summary,
        survival_curve,
        top_patterns,
    )
    from pymc_bnp.processes import (
        BYM2,
        Besag,
        Brownian,
        Deep,
        Effects,
        FractionalBrownian,
        Grouped,
        Heat,
        Linear,
        Matern,
        Monotone,
        Process,
        Product,
        RiemannLiouville,
        Series,
        SqExp,
        Stationary,
        Sum,
        Varying,
    )

__all__ = [
    "BYM2",
    "Besag",
    "Brownian",
    "Circle",
    "Deep",
    "Effects",
    "FractionalBrownian",
    "GammaBandwidth",
    "Graph",
    "Grouped",
    "HalfHorseshoe",
    "Heat",
    "HeatTime",
    "Latent",
    "Linear",
    "LogisticGP",
    "Matern",
    "Monotone",
    "PatternStep",
    "PointCloud",
    "PointProcess",
    "Process",
    "Product",
    "Regression",
    "RescaledSqExp",
    "RiemannLiouville",
    "SequenceModel",
    "Series",
    "SeriesGP",
    "SparsityPattern",
    "Sphere",
    "SqExp",
    "Stationary",
    "Subspace",
    "Sum",
    "Survival",
    "TailStep",
    "TemperingNoise",
    "Torus",
    "Varying",
    "credible_ball",
    "credible_band",
    "describe",
    "diagnose",
    "empirical_bayes",
    "evaluate",
    "inclusion",
    "integral",
    "laplace",
    "loo",
    "plot_connections",
    "plot_density",
    "plot_function",
    "plot_inclusion",
    "plot_survival",
    "plot_terms",
    "plot_warping",
    "point_patterns",
    "predict",
    "quantile",
    "shift_and_rescale",
    "solvers",
    "summary",
    "survival_curve",
    "temper",
    "theory",
    "top_patterns",
]

# Where the public names are, in the order of loading. `models` registers our hooks in PyMC.
_MODULES = (
    "models",
    "processes",
    "hyperpriors",
    "domains.circle",
    "domains.graph",
    "domains.point_cloud",
    "domains.sphere",
    "inference.pattern_step",
    "inference.tail_step",
    "posterior",
)


def _load(name: str) -> Any:
    """Import a public name or a subpackage when it is first used."""
    if name == "__version__":
        return import_module("importlib.metadata").version("pymc-bnp")
    if name.isidentifier() and find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    for module in _MODULES if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{module}"), name, None):
            return globals().setdefault(name, found)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # or else a type checker would accept any name
    __getattr__ = _load
