"""What processes made of named parts share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pymc_bnp.common.arrays import Array, Numeric
from pymc_bnp.domains.inputs import Schema
from pymc_bnp.processes.base import Orders, Process


@dataclass(frozen=True, eq=False, init=False)
class Composite(Process):
    """A part's hyperparameters are named `{label}_{parameter}`, or plainly if its label is ""."""

    parts: dict[str, Process]

    def __init__(self, parts: dict[str, Process]) -> None:
        self.__dict__.update(parts=parts, domain=None, active_dims=None)

    @property
    def selections(self) -> list[Sequence[int | str] | None]:
        return [keys for part in self.parts.values() for keys in part.selections]

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {
            joined(label, name): value
            for label, part in self.parts.items()
            for name, value in part.hyperparameters.items()
        }

    @property
    def input_axes(self) -> list[int]:
        return sorted({axis for part in self.parts.values() for axis in part.input_axes})

    def each(self, function: Callable[[Process], Process]) -> Self:
        """Replace each part with `function(part)`."""
        return self.evolve(parts={label: function(part) for label, part in self.parts.items()})

    def map(self, function: Callable[[str, Any], Any]) -> Self:
        def mapped(label: str, part: Process) -> Process:
            return part.map(lambda name, value: function(joined(label, name), value))

        return self.evolve(parts={label: mapped(label, part) for label, part in self.parts.items()})

    def place(self, schema: Schema, points: Array) -> Self:
        return self.each(lambda part: part.place(schema, points))

    def standardised(self, points: Array) -> Self:
        return self.each(lambda part: part.standardised(points))

    def with_default_priors(self, amplitude: Numeric) -> Self:
        return self.each(lambda part: part.with_default_priors(amplitude))

    def check_points(self, points: Array, derivative: Orders = None) -> None:
        for part in self.parts.values():
            part.check_points(points, derivative)

    @property
    def is_rough(self) -> bool:
        return any(part.is_rough for part in self.parts.values())

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        """Whether every part is."""
        return all(part.is_linear for part in self.parts.values())


def joined(*labels: str) -> str:
    """Join the labels that are not empty, as in the name of a variable."""
    return "_".join(filter(None, labels))


def leaves(process: Process) -> dict[str, Process]:
    """Return the simple processes inside one, by the prefix of their hyperparameters."""
    if not isinstance(process, Composite):
        return {"": process}
    return {
        joined(label, inner): leaf
        for label, part in process.parts.items()
        for inner, leaf in leaves(part).items()
    }


def with_domain(process: Process, domain: Any) -> Process:
    """Give the domain to each simple process that has none."""
    if isinstance(process, Composite):
        return process.each(lambda part: with_domain(part, domain))
    return process.evolve(domain=domain) if process.domain is None else process


def with_inputs(process: Process, keys: Sequence[int | str]) -> Process:
    """Give these `active_dims` to each simple process that has none."""
    if isinstance(process, Composite):
        return process.each(lambda part: with_inputs(part, keys))
    return process.evolve(active_dims=list(keys)) if process.active_dims is None else process


class Wrapper(Composite):
    """One process, changed in some way, under its own hyperparameters' names."""

    @property
    def inner(self) -> Any:
        """The process that is wrapped."""
        return self.parts[""]

    def around(self, inner: Process) -> Self:
        """Return the same wrapper around another process."""
        return self.evolve(parts={"": inner})

    @property
    def roughness(self) -> str | None:  # type: ignore[override]
        """That of the inner process."""
        return self.inner.roughness
