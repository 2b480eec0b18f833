"""A quick fit before sampling, at one resolution: its log density, and the mode nearest a point."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.memo import Memo
from pymc_bnp.inference.laplace import TRIAL_ERRORS, Laplace
from pymc_bnp.inference.objective import LogDensity, Trial, log_density_of
from pymc_bnp.inference.snapshot import Snapshot
from pymc_bnp.inference.subspaces import Frame
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.deep import Warped
from pymc_bnp.processes.grouped import groupings
from pymc_bnp.processes.selection import Projected, Selected

_LOG_QUIETER = np.log(0.45)
_NEARBY_NATS = 2.0


@dataclass(frozen=True)
class Term:
    """One term of a function's process, and the variables behind its roughness and scale."""

    coefficients: str
    label: str
    roughness: list[str] = field(compare=False)
    scale: list[str] = field(compare=False)
    by: int | None = field(compare=False)  # the axis of its groups


class Pilot:
    """The Laplace approximation of one snapshot, and what is known of its functions' terms.

    Its `objective` is comparable between resolutions. `sizes` are the coordinates' conditional
    standard deviations at the last mode, and `trials` the points known on each term's profile.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.laplace = Laplace(snapshot)
        self.objective = self.laplace.objective
        self.block_of = {name: block for block in self.laplace.blocks for name in block.columns}
        self.fields, self.terms, self.hyperparameters = {}, [], {}
        self.graphs: dict[str, Process] = {}  # each process, in the stand-ins
        self.selectors: dict[str, Term] = {}  # the terms that have a search of their own
        self.frames: dict[str, Frame] = {}
        for rv in (rv for rv in snapshot.coefficients if rv.name in self.block_of):
            self.fields[rv.name] = snapshot.fields[rv.name]
            by = groupings(rv.owner.op.field.process)
            graphs = snapshot.translate(rv.owner.inputs[2:])
            self.hyperparameters[rv.name] = snapshot.function(graphs)
            self.graphs[rv.name] = rv.owner.op.field.process.fill(graphs)
            for label, term in leaves(self.graphs[rv.name]).items():
                values = [term.hyperparameters.get(str(name)) for name in (term.roughness, "scale")]
                rough, scale = (
                    snapshot.read_by(v) if isinstance(v, Variable) else [] for v in values
                )
                self.terms.append(Term(rv.name, label, rough, scale, by.get(label)))
                if isinstance(term, Warped):
                    self.selectors[f"{rv.name} {label}"] = self.terms[-1]
                elif isinstance(term, Selected):
                    self._add_selector(self.terms[-1], term)
        self.conditioning = {id(b): snapshot.function(b.conditioning) for b in self.laplace.blocks}
        self._left_out = Memo()
        self.everything = np.ones(len(snapshot.start), dtype=bool)
        self.sizes = np.ones(len(snapshot.start))
        self.trials: dict[Term, list[Trial]] = {term: [] for term in self.terms}

    def _add_selector(self, term: Term, process: Selected) -> None:
        """Have the variable that selects searched, if it is one of the model's free variables."""
        snapshot, stored = self.snapshot, self.template(term).hyperparameters
        name = getattr(stored[process.selector], "name", "")
        where = snapshot.positions.get(name)
        if where is not None and isinstance(process, Projected):
            at = snapshot.held.get(getattr(stored["dimension"], "name", ""), np.zeros(0, int))
            where = where.reshape(snapshot.initial[name].shape)
            self.frames[name] = Frame(
                where, lambda point: int(self.leaf(term, point).dimension), at
            )
            self.objective = self.objective.plus(self.frames[name].volume)
        is_bandwidths = where is not None and snapshot.is_logarithmic[where.flat[0]]
        if name in snapshot.held or name in self.frames or is_bandwidths:
            self.selectors[name] = term

    @property
    def has_own_search(self) -> bool:
        """Whether selection or hidden layers are searched, in place of a scan of the roughness."""
        return bool(self.selectors)

    def plus(self, extra: LogDensity) -> Pilot:
        """Return a pilot with another term in its objective, and the same Laplace approximation."""
        other = copy(self)
        other.objective = self.objective.plus(extra)
        return other

    def quieter(self) -> Array:
        """Return the shifts of a point to try with a rougher function, in rows.

        Such a function looks no better until the noise falls by what it explains. Any positive
        variable that no process reads may be a noise level.
        """
        own = [name for term in self.terms for name in (*term.roughness, *term.scale)]
        is_noise = self.objective.is_logarithmic & ~self.snapshot.mask(own)
        return np.unique(np.outer([0, _LOG_QUIETER], is_noise), axis=0)

    def find_mode(self, point: Array) -> Trial:
        """Maximise to the nearest mode, refitting the quadratics on the way."""
        gain = np.inf
        for _ in range(8):
            self.laplace.refit(point, self.sizes)
            before = self.objective.evaluate(point)[0]
            if gain > _NEARBY_NATS:  # or else the curvature has hardly changed
                self.sizes = self.objective.step_sizes(point)
            point, log_density = self.objective.maximize(point, self.sizes, self.everything, 25)
            if not (gain := log_density - before) > 0.1:
                break
        return point, log_density

    def log_evidence(self, point: Array) -> float:
        """Return the log density with the quadratics fitted at this very point."""
        return self.laplace.log_evidence(point, self.sizes)

    def polish(self, point: Array) -> Array:
        """Maximise over the last hundredths of a standard deviation, which no sampler needs."""
        for _ in range(3):
            self.laplace.refit(point, self.sizes)
            point, _ = self.objective.maximize(
                point, self.sizes, self.everything, 40, tolerance=1e-4
            )
        return point

    def attempt(self, move: Callable[[Array], Trial], point: Array) -> Trial:
        """Move from a point so wild that the density may fail there, which only rules it out."""
        sizes = self.sizes
        with suppress(*TRIAL_ERRORS):
            if np.isfinite(log_density_of(found := move(point))):
                return found
        self.sizes = sizes
        return point, -np.inf

    def best_of(self, modes: list[Trial]) -> Trial:
        """Return the highest mode, with the quadratics fitted there."""
        best = max(modes, key=log_density_of)
        return best if len(modes) == 1 else self.find_mode(best[0])

    def walk(self, point: Array, step: Array) -> Iterator[Trial]:
        """Yield the profile of the log density along `step`, under the present quadratics."""
        return self.objective.walk(point, step, self.sizes, step == 0)

    def note_mode(self, point: Array, log_density: float) -> None:
        """Add a mode that no scan reached to the profiles."""
        for trials in self.trials.values() if np.isfinite(log_density) else ():
            trials.append((point, log_density))

    @property
    def profiles(self) -> dict[str, dict[str, list]]:
        """For each function and each scalar roughness, rows of a value and its log density."""
        profiles: dict[str, dict[str, list]] = {name: {} for name in self.fields}
        for term, trials in self.trials.items():
            if trials and self.snapshot.mask(term.roughness).any():
                template = self.template(term)
                values = [
                    self.leaf(term, at).hyperparameters[template.roughness] for at, _ in trials
                ]
                if np.ndim(values[0]) == 0:
                    name = template.hyperparameters[template.roughness].name
                    rows = np.column_stack([values, [*map(log_density_of, trials)]]).tolist()
                    profiles[term.coefficients].setdefault(name, []).extend(rows)
        return profiles

    def process(self, name: str, point: Array) -> Process:
        """Return a function's process, with the hyperparameters of a point."""
        return self.fields[name].process.fill(self.hyperparameters[name](point))

    def leaf(self, term: Term, point: Array) -> Any:
        """Return one term of `process`."""
        return leaves(self.process(term.coefficients, point))[term.label]

    def template(self, term: Term) -> Any:
        """Return a term with the names of its variables in place of their values."""
        return leaves(self.fields[term.coefficients].process)[term.label]

    def index_of(self, term: Term) -> int:
        """Return the place of the summand that holds a term, or -1."""
        leaf, summands = self.template(term), self.fields[term.coefficients].process.terms
        holds = [any(own is leaf for own in leaves(one).values()) for one in summands]
        return holds.index(True) if any(holds) else -1

    def solver_of(self, term: Term) -> str:
        """Return the name of the solver that computes a term."""
        field = self.fields[term.coefficients]
        return [*field.expansion.term_solvers(len(field.process.terms)), ""][self.index_of(term)]

    def information(self, name: str, point: Array) -> Array:
        """Return the data's total precision on each term of a function, or on one group's curve."""
        block, expansion = self.block_of[name], self.fields[name].expansion
        conditioning, own = self.conditioning[id(block)](point), np.arange(block.size)
        own = own[block.columns[name]]
        each = [own[columns] for columns in expansion.columns_by_term()]
        found = [
            block.conditional.information(conditioning, one) if len(one) else 0 for one in each
        ]
        return np.array(found, dtype=float)

    def leave_one_out(self, name: str, point: Array) -> tuple[Array, Array, Array]:
        """Return that of a function which is integrated out: see `Marginalized`."""
        seed = self.laplace.modes(point)[self.laplace.blocks.index(self.block_of[name])]
        expansion: Any = self.fields[name].expansion
        draw = np.r_[seed, *self.hyperparameters[name](point)[-2:]]
        return self._left_out.get(
            (name, point), lambda: expansion.leave_one_out(self.process(name, point), draw)
        )

    def shortfall(self, name: str, point: Array) -> str | None:
        """Say what a function's basis lacks at a point, if anything."""
        information = self.information(name, point).clip(1e-300)
        return self.fields[name].expansion.shortfall(self.process(name, point), information)
