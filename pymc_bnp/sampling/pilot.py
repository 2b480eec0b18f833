"""A quick fit before sampling. It finds the best mode."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pymc_bnp.backend.arrays import Array
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.deep import Warped
from pymc_bnp.processes.selection import Projected, Selected
from pymc_bnp.sampling.laplace import Laplace, NotFiniteError
from pymc_bnp.sampling.mixtures import mixtures_of
from pymc_bnp.sampling.selection import Frame, search_bandwidths, search_pattern
from pymc_bnp.sampling.snapshot import Snapshot
from pymc_bnp.sampling.warpings import Warping

_RUNG, _MAX_RUNGS = 0.5, 12
_MIXTURE_ROUNDS = 4
_HOPELESS_NATS = 25.0


@dataclass(frozen=True)
class _Term:
    """One term of a function's process, and the variables behind its roughness and scale."""

    coefficients: str
    label: str
    roughness: list[str]
    scale: list[str]


class Pilot:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.laplace = Laplace(snapshot)
        self.landscape = self.laplace.landscape
        self.block_of = {name: block for block in self.laplace.blocks for name in block.columns}
        self.fields, self.terms, self._hyperparameters = {}, [], {}
        self._searches: dict[str, Callable[[Array], Array]] = {}
        self.frames: dict[str, Frame] = {}
        for rv in (rv for rv in snapshot.coefficients if rv.name in self.block_of):
            self.fields[rv.name] = rv.owner.op.field
            graphs = snapshot.translate(rv.owner.inputs[2:])
            self._hyperparameters[rv.name] = snapshot.function(graphs)
            for label, term in leaves(rv.owner.op.field.process.fill(graphs)).items():
                values = [term.hyperparameters.get(str(name)) for name in (term.roughness, "scale")]
                names = [snapshot.read_by(v) if isinstance(v, Variable) else [] for v in values]
                self.terms.append(_Term(rv.name, label, *names))
                if isinstance(term, Warped):
                    stored: Any = leaves(rv.owner.op.field.process)[label]
                    search = Warping.find(snapshot, stored).search
                    self._searches[f"{rv.name} {label}"] = partial(search, self)
                elif isinstance(term, Selected):
                    self._plan_search(self.terms[-1], term)
        self.drivers = {id(b): snapshot.function(b.drivers) for b in self.laplace.blocks}
        self.everything = np.ones(len(snapshot.start), dtype=bool)
        self.profiles: dict[str, dict[str, list]] = {name: {} for name in self.fields}

    def _plan_search(self, term: _Term, process: Selected) -> None:
        """Search the variable that selects, if it is one of the model's free variables."""
        snapshot, template = self.snapshot, leaves(self.fields[term.coefficients].process)
        stored = template[term.label].hyperparameters
        name = getattr(stored[process.selector], "name", "")
        if name in snapshot.held:
            self._searches[name] = partial(search_pattern, self, where=snapshot.held[name])
        elif name in snapshot.positions and isinstance(process, Projected):
            at = snapshot.held.get(getattr(stored["dimension"], "name", ""), np.zeros(0, int))
            where = snapshot.positions[name].reshape(snapshot.initial[name].shape)
            frame = Frame(where, lambda point: int(self._leaf(term, point).dimension), at)
            self.frames[name], self._searches[name] = frame, partial(frame.search, self)
            self.landscape = self.landscape.plus(frame.volume)
        elif name in snapshot.positions and snapshot.is_logarithmic[snapshot.positions[name][0]]:
            self._searches[name] = partial(search_bandwidths, self, where=snapshot.positions[name])

    def best_mode(self) -> Array:
        point = self.laplace.start
        self.sizes = self.landscape.step_sizes(point)
        # A scale far too small leaves f at zero, where nothing but a leap reveals the signal.
        starts = [point]
        for term in self.terms:
            if term.scale and not self.block_of[term.coefficients].is_exact:
                starts = self.landscape.peaks(starts[-1], self.snapshot.mask(term.scale), 2.0)
        if self._searches:  # f may explain nothing yet, which would shrink its scale for good
            point = starts[-1]
            for search in self._searches.values():
                point = search(point)
            starts = [point]
        point, height = self._best_of([self.settle(start) for start in starts])
        mixtures = [
            m for m in mixtures_of(self.snapshot.model) if m.coefficients.name in self.fields
        ]
        for mixture in mixtures * _MIXTURE_ROUNDS:
            point, height = self.settle(mixture.estimate(self, point))
        for term in self.terms:
            if self.snapshot.mask(term.roughness).any() and not (self._searches or mixtures):
                point, height = self._scan(term, point, height)
        if not np.isfinite(height):
            raise NotFiniteError
        for name in self.fields:
            if message := self._shortfall(name, point):
                piece = self.snapshot.model[name].owner.op.piece
                raise ValueError(f"The basis of {piece!r} is too small. {message}")
        return point

    def polish(self, point: Array) -> Array:
        """Climb the last hundredths of a standard deviation, which a sampler has no need of."""
        for _ in range(3):
            self.laplace.refit(point, self.sizes)
            point, _ = self.landscape.climb(point, self.sizes, self.everything, 40, tolerance=1e-4)
        return point

    def _best_of(self, modes: list[tuple[Array, float]]) -> tuple[Array, float]:
        """Return the highest mode, with the quadratics fitted there."""
        best = max(modes, key=lambda mode: mode[1])
        return best if len(modes) == 1 else self.settle(best[0])

    def settle(self, point: Array) -> tuple[Array, float]:
        """Climb to the nearest mode, refitting the quadratics on the way."""
        for _ in range(8):
            self.laplace.refit(point, self.sizes)
            self.sizes, before = (
                self.landscape.step_sizes(point),
                self.landscape.objective(point)[0],
            )
            point, height = self.landscape.climb(point, self.sizes, self.everything, 25)
            if not height > before + 0.1:
                break
        return point, height

    def _scan(self, term: _Term, point: Array, height: float) -> tuple[Array, float]:
        """Walk the roughness both ways from a mode, and settle on any peak that might beat it."""
        direction = self.snapshot.mask(term.roughness)
        self.laplace.unfollow_hyperparameters()
        walks = [self._walk(term, point, height, sign * _RUNG * direction) for sign in (-1, 1)]
        profile = [*walks[0][::-1], (point, height), *walks[1]]
        heights = np.array([-np.inf, *(rung[1] for rung in profile), -np.inf])
        is_peak = (heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])
        is_peak &= heights[1:-1] > heights.max() - _HOPELESS_NATS
        is_peak[len(walks[0])] = False
        for i in np.flatnonzero(is_peak):
            profile[i] = self.settle(profile[i][0])
        if is_peak.any():
            point, height = self._best_of(profile)
        else:
            self.laplace.refit(point, self.sizes)

        template = leaves(self.fields[term.coefficients].process)[term.label]
        versions = [self._leaf(term, at) for at, _ in profile]
        values = [version.hyperparameters[template.roughness] for version in versions]
        if np.ndim(values[0]) == 0:
            stored = template.hyperparameters[str(template.roughness)].name
            rows = np.column_stack([values, [rung[1] for rung in profile]])
            self.profiles[term.coefficients][stored] = rows.tolist()
        return point, height

    def _walk(
        self, term: _Term, point: Array, top: float, step: Array
    ) -> list[tuple[Array, float]]:
        rungs, free = [], step == 0
        # A cycle can lie beyond a deep valley, but only towards rougher functions.
        is_rougher = self._leaf(term, point + step).pace > self._leaf(term, point).pace
        was_resolved = not self._shortfall(term.coefficients, point)
        for _ in range(_MAX_RUNGS):
            point, height = self.landscape.climb(point + step, self.sizes, free, 6)
            if not np.isfinite(height):
                break
            rungs.append((point, height))
            top = max(top, height)
            if height < top - (1e4 if is_rougher else _HOPELESS_NATS):
                break
            is_resolved = not self._shortfall(term.coefficients, point)
            if was_resolved and not is_resolved:
                break
            was_resolved = is_resolved
        return rungs

    def _process(self, name: str, point: Array) -> Process:
        return self.fields[name].process.fill(self._hyperparameters[name](point))

    def _leaf(self, term: _Term, point: Array) -> Any:
        return leaves(self._process(term.coefficients, point))[term.label]

    def information(self, name: str, point: Array) -> float:
        block = self.block_of[name]
        return block.map.information(self.drivers[id(block)](point), block.columns[name])

    def _shortfall(self, name: str, point: Array) -> str | None:
        information = max(self.information(name, point), 1e-300)
        return self.fields[name].expansion.shortfall(self._process(name, point), information)
