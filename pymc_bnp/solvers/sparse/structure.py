"""Which terms the sparse solver serves: one process, or a product of two, by groups or weighted."""

from typing import Any, NamedTuple

from pytensor.graph.basic import Variable

from pymc_bnp.bridge.graphs import length
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.composite import Composite, leaves
from pymc_bnp.processes.grouped import Grouped
from pymc_bnp.processes.intrinsic import Intrinsic
from pymc_bnp.processes.product import Product
from pymc_bnp.processes.protocols import HasSparseRoots, radial_form, state_block
from pymc_bnp.processes.stationary_base import StationaryBase
from pymc_bnp.processes.varying import Varying

_MAX_INPUTS = 3
_TABULATED = {"bandwidth", "ls", "nu", "scale"}


class TermStructure(NamedTuple):
    """The product of `factors` and of the columns `weights`, with a copy for each level of `by`."""

    factors: list[Any]
    weights: list[int]
    by: list[int]


def _unwrapped(term: Process) -> TermStructure:
    if isinstance(term, Varying):
        inner = _unwrapped(term.inner)
        return inner._replace(weights=[*inner.weights, term.weight])
    if isinstance(term, Grouped):
        inner = _unwrapped(term.inner)
        return inner._replace(by=[*inner.by, term.by])
    if isinstance(term, Product):
        parts = zip(*map(_unwrapped, term.parts.values()), strict=True)
        return TermStructure(*([one for own in kind for one in own] for kind in parts))
    return TermStructure([term], [], [])


def is_stationary(factor: Process) -> bool:
    """Return whether a factor's correlation is a tabulated function of distance."""
    [leaf, *_] = leaves(factor).values()
    is_simple = isinstance(factor, Intrinsic) or not isinstance(factor, Composite)
    if not (is_simple and isinstance(leaf, StationaryBase) and leaf.domain.ndim <= _MAX_INPUTS):
        return False
    numbers = factor.map(lambda _, value: 1.0)
    return set(leaf.hyperparameters) <= _TABULATED and radial_form(numbers) is not None


def _is_time(factor: Process) -> bool:
    """Whether it is a Markov process, such as a random walk, that learns only its scale."""
    if isinstance(factor, Composite) or not factor.is_rough:
        return False
    return not learnt_shapes(factor) and state_block(factor) is not None


def learnt_shapes(factor: Process) -> dict[str, int]:
    """Return the length of each hyperparameter that is a tensor, or 0 for a scalar, but `scale`."""
    return {
        name: length(value) if value.ndim else 0
        for name, value in factor.hyperparameters.items()
        if isinstance(value, Variable) and name != "scale"
    }


def factors_of(term: Process) -> list[Any]:
    """Return a term's factors. A graph comes first, and then the one with more inputs."""

    def key(factor: Process) -> tuple[bool, bool, int]:
        [leaf, *_] = leaves(factor).values()
        kinds = isinstance(factor, HasSparseRoots), isinstance(leaf, StationaryBase)
        return *kinds, len(factor.input_axes)

    return sorted(_unwrapped(term).factors, key=key, reverse=True)


def structure_of(term: Process) -> TermStructure | None:
    """Return a term's, if it is served."""
    found, factors = _unwrapped(term), factors_of(term)
    first, *others = factors
    is_graph = isinstance(first, HasSparseRoots)
    if len(others) + is_graph * len(found.by) > 1 or len(found.by) > 1:
        return None
    is_served = (is_graph or is_stationary(first)) and all(
        is_stationary(one) or _is_time(one) for one in others
    )
    axes = [axis for one in factors for axis in one.input_axes]
    return found._replace(factors=factors) if is_served and len(set(axes)) == len(axes) else None
