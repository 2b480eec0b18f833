"""Why PyMC is applying one of our transforms, and so where its other variables are to be found.

Our transforms read variables that are not their own inputs. PyMC calls them in four ways:

- in a density, on value variables;
- in an initial point, on constants;
- in `unconstrain_values`, on stand-ins for the variables, which it puts in place afterwards;
- in `constrain_values`, on stand-ins for the values.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.transforms import Transform
from pymc.model import BaseModel
from pytensor.graph.replace import clone_replace, graph_replace
from pytensor.graph.traversal import explicit_graph_inputs

from pymc_bnp.bridge.callers import (
    calling_model,
    constraining_stand_ins,
    initial_strategies,
    is_called_by_arviz,
)
from pymc_bnp.bridge.fused import Copy
from pymc_bnp.common.arrays import Tensor
from pymc_bnp.inference.fits import fit_of
from pymc_bnp.inference.placement import Affine, Placement


class FittedTransform(Transform):
    """A transform that the pilot fits, after the `usual` one that only frees a variable's range."""

    usual: Transform | None = None


class Call:
    """A call on the variables themselves. Subclasses serve the other three kinds."""

    def __init__(self, model: BaseModel, name: str) -> None:
        self.model, self.name, self.fit = model, name, fit_of(model)

    @staticmethod
    def of(transform: Transform, value: Tensor, constraining: bool) -> Call:
        """Tell from its argument which kind of call a transform is in."""
        model = calling_model(lambda model: transform in model.rvs_to_transforms.values())
        name = next(rv.name for rv, one in model.rvs_to_transforms.items() if one is transform)
        if value in model.values_to_rvs:
            return DensityCall(model, name)
        if not any(True for _ in explicit_graph_inputs([value])):
            return StartCall(model, name)
        if constraining and (stand_ins := constraining_stand_ins()) is not None:
            return ConstrainingCall(model, name, stand_ins)
        if constraining or is_called_by_arviz():
            raise NotImplementedError(
                "pymc_bnp's transforms read each other's values, so they cannot be applied one at "
                "a time, as az.loo(moment_match=True) does. Use pymc.model.transform_values for "
                "all at once; for rows with a high Pareto k, refit without them."
            )
        return Call(model, name)

    def unconstrained(self, name: str) -> Tensor:
        """Return a variable on its ordinary unconstrained scale."""
        rv, transform = self.model[name], self._usual(self.model[name])
        return transform.forward(rv, *rv.owner.inputs) if transform else rv

    def coefficients(self, name: str) -> Tensor:
        """Return another function's coefficients, as this call has them."""
        return self.model[name]

    def value(self, name: str) -> Tensor:
        """Return a variable as the sampler has it."""
        raise NotImplementedError

    def placement(self, name: str) -> tuple[Placement, list[Tensor]]:
        """Return a hyperparameter's placement, and the values of those that it follows."""
        placement = self.fit.placements.get(name, Affine())
        return placement, [self.unconstrained(leader) for leader in placement.leaders]

    def place(self, name: str, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return a hyperparameter on its unconstrained scale, and the log Jacobian."""
        placement, leaders = self.placement(name)
        value, log_slope = placement.apply(z, leaders)
        return value.astype(z.dtype), log_slope

    def resolve(self, graphs: Sequence[Tensor]) -> list[Tensor]:
        """Rewrite the pilot's graphs in terms of this call's variables."""
        read = set(explicit_graph_inputs(graphs))
        stand_ins = self.fit.stand_ins.items()
        replacements = {
            one: self.unconstrained(name).astype(one.dtype)
            for name, one in stand_ins
            if one in read
        }
        # PyMC rewrites a copy in place, but must meet the model's own variables.
        return graph_replace(clone_replace(list(graphs)), replacements, strict=False)

    def _is_fitted(self, name: str) -> bool:
        return isinstance(self.model.rvs_to_transforms[self.model[name]], FittedTransform)

    def _usual(self, rv: Tensor) -> Transform | None:
        transform = self.model.rvs_to_transforms[rv]
        return transform.usual if isinstance(transform, FittedTransform) else transform


class DensityCall(Call):
    """A call on the value variables."""

    def value(self, name: str) -> Tensor:
        return self.model.rvs_to_values[self.model[name]]

    def unconstrained(self, name: str) -> Tensor:
        return self.place(name, self.value(name))[0] if self._is_fitted(name) else self.value(name)


class ConstrainingCall(Call):
    """PyMC makes its `stand_ins` one at a time, so a later one is awaited in a copy's input."""

    def __init__(self, model: BaseModel, name: str, stand_ins: list[Tensor]) -> None:
        super().__init__(model, name)
        self._values = vars(stand_ins[0].tag).setdefault("bnp_values", {})
        self.value(name).owner.inputs[0] = stand_ins[-1]

    def value(self, name: str) -> Tensor:
        if name not in self._values:
            self._values[name] = Copy()(self.model.rvs_to_values[self.model[name]].type())
        return self._values[name]

    def unconstrained(self, name: str) -> Tensor:
        if self._is_fitted(name):
            return self.place(name, self.value(name))[0]
        return Copy()(super().unconstrained(name))  # PyMC passes in DataArrays


class StartCall(Call):
    """A call on constants. What `initvals` leaves out starts where the pilot's mode puts it."""

    @cached_property
    def _given(self) -> dict[Tensor, Any]:
        if (strategies := initial_strategies()) is None:
            strategies = self.model.rvs_to_initial_values
        return {rv: one for rv, one in strategies.items() if not isinstance(one, str | None)}

    @cached_property
    def _starts(self) -> dict[str, Tensor]:
        """Each variable's start on its ordinary unconstrained scale, before any jitter."""
        variables = self.model.free_RVs
        graphs = make_initial_point_expression(
            free_rvs=variables,
            rvs_to_transforms={rv: self._usual(rv) for rv in variables},
            initval_strategies=self._given,
            return_transformed=True,
        )
        return {rv.name: graph for rv, graph in zip(variables, graphs, strict=True)}

    def given_value(self, name: str) -> Tensor | None:
        """Return what `initvals` gave under the transformed name, if anything."""
        return getattr(getattr(self._given.get(self.model[name]), "tag", None), "bnp_value", None)

    def at_mode(self, name: str) -> Tensor:
        """Return the value that puts a hyperparameter at the mode, were its leaders there too."""
        placement = self.fit.placements.get(name, Affine())
        own, *leaders = (pt.constant(self.fit.unconstrained[n]) for n in (name, *placement.leaders))
        return placement.invert(own, leaders).astype(own.dtype)

    def value(self, name: str) -> Tensor:
        given = self.given_value(name)
        return (
            pt.constant(np.zeros(self.fit.fields[name].expansion.size)) if given is None else given
        )

    def coefficients(self, name: str) -> Tensor:
        return self._starts[name]

    def unconstrained(self, name: str) -> Tensor:
        if not self._given:
            return pt.constant(self.fit.unconstrained[name])
        if (z := self.given_value(name)) is not None:
            return self.place(name, z)[0]
        if name in self.fit.placements and self.model[name] not in self._given:
            return self.place(name, self.at_mode(name))[0]
        return self._starts[name]
