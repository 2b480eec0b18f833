"""The interface that solvers share."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pymc_bnp.bridge.fused import Fused
from pymc_bnp.common.arrays import Array, Numeric, Tensor
from pymc_bnp.common.memo import Memo
from pymc_bnp.common.storable import Storable
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.processes.base import Orders, Process
from pymc_bnp.processes.grouped import copies_of
from pymc_bnp.processes.sum import sum_of
from pymc_bnp.solvers.conditional import Centre, Conditional, GaussianNoise
from pymc_bnp.solvers.quadratic import Quadratic

LEVELS_PER_OCTAVE = 4  # of a resolution


class TooLargeError(ValueError):
    """The job is past a solver's size limit."""


class Skew(NamedTuple):
    """A fit that leaves out a variance v of f is too high by κv / 2, where κ is 1 under a log link.

    These are the mean of κ over the rows, and the sd of its trend in f.
    """

    mean: float = 0.0
    spread: float = 0.0


@dataclass(frozen=True)
class Response:
    """Data with Gaussian noise, which a solver may use to size its work.

    `log_prior(parameter)` is the log density of its logarithm. `final` says that
    neither these data nor the priors on the scale and the noise can move the posterior elsewhere.
    """

    residuals: Array
    log_prior: Callable[[Any], Callable[[Any], float]]
    sigma: float | None
    final: bool
    rho: float
    schema: Schema
    can_integrate: bool  # whether a `Marginal` would be used
    has_statistics: bool  # whether a basis could sum over the rows once
    data: Observations | None = None  # as that `Marginal` would get them
    # `auto` may size a basis twice, with less patience the second time.
    scores: Memo = field(default_factory=lambda: Memo(32), init=False, compare=False)


class Readout(Fused):
    """f at fixed inputs, from `(coefficients, factor)`.

    It is linear in the weights: `exp(factor) * coefficients` where the factor is a vector, and
    `factor @ coefficients` where it is a matrix. `design` is that linear map, unless it is a
    `NonlinearDesign`.
    """

    # With several outputs, it returns each one's design and the positions of that one's weights.
    by_output: Callable[[], list[tuple[Any, Array]]] | None = None

    def __init__(self, design: Any) -> None:
        super().__init__(design.held)
        self.design = design

    def result_shapes(self, *inputs: Tensor) -> list[tuple[int]]:
        return [(self.design.rows,)]


class NonlinearDesign:
    """A map from the weights to f that is not linear, and may also read their prior's factor."""

    rows: int

    def values(self, weights: Numeric, factor: Numeric) -> Numeric:
        """Return f at the rows."""
        raise NotImplementedError

    def tangent(self, weights: Array, factor: Array, deviations: Array | None = None) -> Any:
        """Return the linear design that is its derivative in the weights.

        Given their posterior `deviations`, in columns, it may leave out what holds only close by.
        """
        raise NotImplementedError


def read_weights(design: Any, weights: Array, factor: Array) -> Array:
    """Return f at the rows of any design."""
    is_nonlinear = isinstance(design, NonlinearDesign)
    return design.values(weights, factor) if is_nonlinear else design.apply(weights)


def tangent_of(
    design: Any, weights: Array, factor: Array, deviations: Array | None, columns: Any
) -> Any:
    """Return any design as a linear one, where it reads these `columns` of the weights."""
    if not isinstance(design, NonlinearDesign):
        return design
    own = None if deviations is None else deviations[columns]
    return design.tangent(weights[columns], factor_part(factor, weights, columns), own)


def factor_part(factor: Array, weights: Array, columns: Any) -> Array:
    """Only a basis's factor has an entry for each weight. Any other is read whole."""
    return factor[columns] if factor.shape == weights.shape else factor


@dataclass(frozen=True, eq=False)
class Observations:
    """y = mean + f(points) + noise, whose variance is `noise_weights` times a common factor."""

    points: Array
    y: Array
    noise_weights: Array

    @cached_property
    def checksum(self) -> int:
        """A number that tells these data from others."""
        found = 0
        for array in (self.points, self.y, self.noise_weights):
            found = zlib.crc32(np.ascontiguousarray(array), found)
        return found


class Marginal(Storable):
    """A solver's way to integrate f out of Gaussian data. `noise` is the common factor."""

    has_dense_paths: ClassVar[bool] = False  # as for an `Expansion`
    adapts_inducing_points: ClassVar[bool] = False  # likewise

    @property
    def inducing_count(self) -> int:
        """The number of inducing variables, or the most that a draw may take, or else 0."""
        return 0

    def evidence(self, process: Process, data: Observations, mean: Tensor, noise: Tensor) -> Tensor:
        """Return the log marginal likelihood."""
        raise NotImplementedError

    def leave_one_out(
        self, process: Process, data: Observations, mean: float, noise: float
    ) -> tuple[Array, Array]:
        """Return the mean and variance of f at each row, given the other rows."""
        raise NotImplementedError

    def path(
        self,
        process: Process,
        data: Observations,
        mean: float,
        noise: float | None,
        rngs: tuple[np.random.Generator, np.random.Generator],
        target: Target,
    ) -> Array:
        """Draw f given the data, or from the prior if `noise` is `None`.

        The first generator fixes f at the data, and the second continues it from there.
        """
        raise NotImplementedError

    def gap(self, process: Process, data: Observations, noise: float) -> float | None:
        """Return tr(K − Q) / σ², if inducing variables with covariance Q stand for f."""
        return None

    def starts(self, process: Process, data: Observations) -> list[dict[str, Any]]:
        """Return what a search of its own has found, as `Conditional.starts` does."""
        return []


@dataclass(frozen=True, eq=False)
class Target:
    """What is wanted of a path. With `terms`, it is the sum of those in `process.terms`."""

    points: Array
    derivative: Orders = None
    joint: bool = True
    terms: Sequence[int] | None = None

    @property
    def is_plain(self) -> bool:
        """Whether it is f itself, which is all that values at the sites fix."""
        return self.derivative is None and self.terms is None

    def at(self, rows: Array | slice) -> Target:
        """Return the same request for some of the points."""
        return replace(self, points=self.points[rows])

    def part_of(self, process: Process) -> Process:
        """Return the sum of the wanted terms."""
        return process if self.terms is None else sum_of(process.terms, self.terms)


def solver_name(method: Any) -> str:
    """Return the name of the solver whose folder defines an expansion or a marginal."""
    ours = (kind.__module__.split(".") for kind in type(method).__mro__)
    folder = next(parts[2] for parts in ours if parts[:2] == __name__.split(".")[:2])
    return {"deep": "inducing", "selection": "inducing", "separable": "exact"}.get(folder, folder)


class Expansion(Storable):
    """A process written in standard normal coefficients. It fixes what stored draws mean."""

    # With more hyperparameters than this, the pilot's quadratic does not follow them.
    most_conditioning: ClassVar[int] = 8

    @property
    def size(self) -> int:
        """The number of coefficients."""
        raise NotImplementedError

    @property
    def solver_name(self) -> str:
        """The name by which `solver=` asks for it."""
        return solver_name(self)

    def term_solvers(self, count: int) -> list[str]:
        """Return the name of the solver of each of `count` terms."""
        return [self.solver_name] * count

    def term_sizes(self, count: int) -> list[int]:
        """Return the number of features, sites or inducing variables that serve each term."""
        return [self.size] * count

    @property
    def has_dense_paths(self) -> bool:
        """Whether each joint path factorises the covariance of its points."""
        return False

    @property
    def marginal(self) -> Marginal | None:
        """How `Regression` does without the coefficients, where there is one for each input."""
        return None

    def factor(self, process: Process) -> Tensor:
        """Return what turns coefficients into weights: see `Readout`."""
        raise NotImplementedError

    @property
    def factor_shape(self) -> tuple[int, ...]:
        """The shape of `factor`'s result."""
        raise NotImplementedError

    def conditional(self, quadratic: Quadratic, centre: Centre) -> Conditional:
        """Return the coefficients' conditional under a quadratic fit to any likelihood."""
        raise NotImplementedError

    def gaussian_conditional(self, noise: GaussianNoise) -> Conditional | None:
        """Return their exact conditional under Gaussian noise, unless it needs sums over rows."""
        return None

    @property
    def bases_by_term(self) -> Sequence[Any]:
        """Each term's basis, or `None` for one that has none. It is empty if no term has one."""
        return ()

    def term_columns(self, term: int) -> slice:
        """Return the coefficients of a term that has a basis. Those of such terms come first."""
        sizes = [basis.size if basis else 0 for basis in self.bases_by_term[: term + 1]]
        return slice(sum(sizes[:-1]), sum(sizes))

    def columns_by_term(self) -> list[Array]:
        """Return each term's coefficients, with the finest last, or just all where they share."""
        if not self.bases_by_term:
            return [np.arange(self.size)]
        return [
            np.r_[self.term_columns(i)].reshape(copies_of(basis).count, -1).T.ravel()
            for i, basis in enumerate(self.bases_by_term)
        ]

    def with_bases(self, bases: Sequence[Any]) -> Expansion:
        """Return it with others in the place of `bases_by_term`."""
        raise NotImplementedError

    def has_learnt_metric(self, process: Process) -> bool:
        """Return whether it has neighbours that should follow learnt lengthscales."""
        return False

    def stretches(self, process: Process) -> Array | None:
        """Return the factors that would suit its metric to a fitted process, if it is far off."""
        return None

    def stretched(self, process: Process, factors: Array) -> Expansion:
        """Return it with neighbours that are chosen after stretching each coordinate."""
        raise NotImplementedError

    def with_layout(self, process: Process, layout: tuple[int, ...]) -> Expansion:
        """Return it with the neighbours or knots that these numbers of a resolution stand for."""
        return self.stretched(process, 2 ** np.divide(layout, LEVELS_PER_OCTAVE))

    def first_layout(self) -> tuple[int, ...]:
        """Return the few knots at which a search starts, or nothing to keep its own."""
        return ()

    def layout_for(
        self, process: Process, information: Numeric, skew: Skew
    ) -> tuple[int, ...] | None:
        """Return knots that suit a fitted process and the data's precision, if its own do not."""
        return None

    def omission(self, process: Process, information: Numeric) -> str | None:
        """Say what its knots leave out, if data with this precision would notice."""
        return None

    def log_innovation(self, process: Process, term: int) -> Tensor:
        """Return the mean log sd of a term's nodes given their parents, at unit scale."""
        raise NotImplementedError

    def term_shortfall(self, term: Process, basis: Any, information: float) -> str | None:
        """Say what this basis would leave out of one term: see `shortfall`."""
        return None

    def weights(self, u: Array, factor: Array) -> Array:
        """Return what a readout's design takes."""
        return np.exp(factor) * u if factor.ndim == 1 else factor @ u

    def readout(self, process: Process, points: Array, derivative: Orders = None) -> Readout:
        """Return the Op for f at `points`, or raise `ValueError` if the draws leave it open."""
        raise NotImplementedError

    def paths(
        self,
        draws: Sequence[Process],
        coefficients: Array,
        target: Target,
        rng: np.random.Generator,
    ) -> Array:
        """Return f anywhere, with a row for each draw of the hyperparameters and coefficients."""
        raise NotImplementedError

    def shortfall(self, process: Process, information: Numeric) -> str | None:
        """Say what is left out, if data with this precision, on f or on each term, would notice."""
        return None

    @property
    def adapts_inducing_points(self) -> bool:
        """Whether each draw takes inducing points until its gap is small."""
        return False

    def inducing_gap(
        self, draws: Sequence[Process], coefficients: Array
    ) -> tuple[int, float] | None:
        """Return the number of inducing variables, if any, and the median of tr(K − Q) / σ²."""
        return None

    def on_grid(self, process: Process, grid: Any, given: Array) -> Readout:
        """Return the Op for f at each node of a `DensityGrid`, for each row of `given`."""
        return grid.readout(process, self.bases_by_term, given)

    def paths_on_grid(
        self, draws: Sequence[Process], coefficients: Array, grid: Any, given: Array
    ) -> Iterator[Array]:
        """Yield f there, with a row for each of a batch of draws."""
        return grid.paths(draws, self.bases_by_term, coefficients, given)

    def paths_with_normalisers(
        self, draws: Sequence[Process], coefficients: Array, grid: Any, target: Target
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each draw's f and its density's log normaliser at each point, from one path.

        A density needs it only where there are no `bases_by_term` to fix f between the nodes.
        """
        raise NotImplementedError


class Solver:
    """A way to compute a process."""

    def expand(self, process: Process, points: Array, response: Response | None) -> Expansion:
        """Return the placed process in coefficients, for these inputs and any response."""
        raise NotImplementedError
