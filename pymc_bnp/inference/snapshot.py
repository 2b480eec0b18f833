"""A model's density as it stands now, before our changes of variable, on one flat vector."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pymc.model import BaseModel
from pytensor.graph.basic import Apply
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors

from pymc_bnp.bridge.graphs import current, interpret, mutable_data
from pymc_bnp.common.arrays import Array, Tensor
from pymc_bnp.hyperpriors.mixing import MixingRV
from pymc_bnp.inference.objective import LogDensity, Objective
from pymc_bnp.inference.units import known_units
from pymc_bnp.inference.variables import CoefficientsRV
from pymc_bnp.solvers.evaluation import AtInputs
from pymc_bnp.solvers.field import Field
from pymc_bnp.solvers.resolution import Resolution, at_resolution

# The snapshot whose graphs this thread is building. Our transforms then change no variable.
building: ContextVar[Snapshot | None] = ContextVar("building", default=None)


@node_rewriter([AtInputs])
def _fix_inputs(fgraph: Any, node: Apply) -> list[Tensor]:
    return [node.op.at_present_inputs(*node.inputs)]


def coefficients_of(model: BaseModel) -> list[Tensor]:
    """Return the coefficients, or the seed, of each function in a model."""
    return [rv for rv in model.free_RVs if isinstance(rv.owner.op, CoefficientsRV)]


def present_inputs(model: BaseModel, rv: Tensor) -> Array:
    """Return the encoded x of the piece that has these coefficients."""
    record = rv.owner.op.record
    return record.read_inputs(current(model[record.inputs]))


def field_of(model: BaseModel, rv: Tensor, resolution: Resolution) -> Field:
    """Return the function that has these coefficients, at a resolution."""
    return at_resolution(
        rv.owner.op.field, resolution, rv.owner.inputs[2:], lambda: present_inputs(model, rv)
    )


def is_held(rv: Tensor) -> bool:
    """Return whether a step method of its own moves a variable, so that the pilot cannot."""
    return not rv.dtype.startswith("float") or isinstance(rv.owner.op, MixingRV)


def is_bounded(model: BaseModel, rv: Tensor) -> bool:
    """Return whether a transform frees a variable's range, as a logarithm does."""
    transform = model.rvs_to_transforms[rv]
    return getattr(transform, "usual", transform) is not None


class Snapshot:
    """Graphs in `stand_ins` for the model's value variables, with its data as constants.

    A *point* is a flat vector of the values other than coefficients, with the `held` ones last.
    The density leaves out the priors of the variables `flat`. `resolutions` and `fields` go by
    the names of coefficients.
    """

    def __init__(
        self,
        model: BaseModel,
        flat: Sequence[Tensor] = (),
        resolutions: dict[str, Resolution] | None = None,
    ) -> None:
        self.model, self.flat, self.coefficients = model, flat, coefficients_of(model)
        self.resolutions = {rv.name: () for rv in self.coefficients} | (resolutions or {})
        self.fields = {
            rv.name: field_of(model, rv, self.resolutions[rv.name]) for rv in self.coefficients
        }
        values = {rv.name: model.rvs_to_values[rv] for rv in model.free_RVs}
        self.stand_ins = {name: value.type(name=name) for name, value in values.items()}
        self._replacements = {values[name]: self.stand_ins[name] for name in values}
        with self.active():
            initial = make_initial_point_fn(model=model)(0)
        self.initial = {name: np.asarray(initial[value.name]) for name, value in values.items()}

        others = [rv for rv in model.free_RVs if rv not in self.coefficients]
        self.positions: dict[str, Array] = {}  # of the variables that a maximisation moves
        self.held: dict[str, Array] = {}  # and of those with a step method of their own
        logarithmic: list[bool] = []
        for rv in sorted(others, key=is_held):
            if size := self.initial[rv.name].size:
                kind = self.held if is_held(rv) else self.positions
                kind[rv.name] = len(logarithmic) + np.arange(size)
                logarithmic += [is_bounded(model, rv)] * size
        self.is_logarithmic = np.array(logarithmic, dtype=bool)
        self._layout = self.positions | self.held
        self.start = np.concatenate([[], *(self.initial[name].ravel() for name in self._layout)])

        terms = [*model.basic_RVs, *model.potentials]
        # A frozen model would remember this graph, which lacks our changes of variable.
        with self.active():
            [self.logp] = self._detach([BaseModel.logp(model, [t for t in terms if t not in flat])])

    @contextmanager
    def active(self) -> Iterator[None]:
        """Let this thread's graphs of the model have this snapshot's resolutions."""
        token = building.set(self)
        try:
            yield
        finally:
            building.reset(token)

    def translate(self, graphs: Sequence[Tensor]) -> list[Tensor]:
        """Express functions of the model's variables in the stand-ins."""
        with self.active():
            return self._detach(self.model.replace_rvs_by_values(list(graphs)))

    def factor(self, rv: Tensor) -> Tensor:
        """Return what turns these coefficients into weights, in the stand-ins."""
        field, (_, factor, *hyperparameters) = self.fields[rv.name], rv.owner.inputs
        own = factor if field is rv.owner.op.field else field.factor(hyperparameters)
        return self.translate([own])[0]

    def _detach(self, graphs: list[Tensor]) -> list[Tensor]:
        data = {one: one.type.make_constant(one.get_value()) for one in mutable_data(graphs)}
        graphs = clone_replace(graphs, self._replacements | data | known_units(graphs))
        return rewrite_graph(graphs, include=(), custom_rewrite=in2out(_fix_inputs))

    def read_by(self, *graphs: Tensor) -> list[str]:
        """Name the variables that the graphs depend on."""
        found = set(ancestors(graphs))
        return [name for name, stand_in in self.stand_ins.items() if stand_in in found]

    def mask(self, names: Sequence[str]) -> Array:
        """Return which coordinates of a point belong to these variables."""
        chosen = np.zeros(len(self.start), dtype=bool)
        for name in names:
            chosen[self.positions.get(name, [])] = True
        return chosen

    def values(self, point: Array) -> dict[str, Array]:
        """Return the value of every variable other than coefficients."""
        return {
            name: point[where].reshape(self.initial[name].shape).astype(self.initial[name].dtype)
            for name, where in self._layout.items()
        }

    def gradient(self, log_density: Tensor) -> Tensor:
        """Return the gradient in a point's coordinates. It is zero for the held ones."""
        wrt = [self.stand_ins[name] for name in self.positions]
        parts = pt.grad(log_density, wrt, disconnected_inputs="ignore") if wrt else []
        still = pt.zeros(sum(map(len, self.held.values())))
        return pt.concatenate([*(part.ravel() for part in parts), still])

    def function(self, outputs: Sequence[Tensor], extra: Sequence[Tensor] = ()) -> Callable:
        """Return a function of a point and the `extra` inputs."""
        inputs = [self.stand_ins[name] for name in self._layout]
        evaluate = interpret([*inputs, *extra], outputs)
        return lambda point, *more: evaluate(*self.values(point).values(), *more)

    def objective(self, evaluate: LogDensity) -> Objective:
        """Return a log density of points as something to maximise."""
        return Objective(evaluate, list(self.positions.values()), self.is_logarithmic)
