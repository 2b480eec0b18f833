"""A quick fit before sampling, at one resolution: climbs and scans of its log density."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pymc_bnp.common.arrays import Array
from pymc_bnp.inference.laplace import TRIAL_ERRORS, Laplace, NotFiniteError
from pymc_bnp.inference.mixtures import mixtures_of
from pymc_bnp.inference.selection import Frame, search_bandwidths, search_pattern
from pymc_bnp.inference.snapshot import Snapshot
from pymc_bnp.inference.warpings import Warping
from pymc_bnp.processes import Process
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.deep import Warped
from pymc_bnp.processes.selection import Projected, Selected

_GRID_STEP, _MAX_GRID_POINTS = 0.5, 12
_MIXTURE_ROUNDS = 4
_HOPELESS_NATS = 25.0
_LOG_QUIETER = np.log(0.45)


@dataclass(frozen=True)
class Term:
    """One term of a function's process, and the variables behind its roughness and scale."""

    coefficients: str
    label: str
    roughness: list[str]
    scale: list[str]


class Pilot:
    """The Laplace approximation of one snapshot, and what is known of its functions' terms."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.laplace = Laplace(snapshot)
        self.objective = self.laplace.objective
        self.block_of = {name: block for block in self.laplace.blocks for name in block.columns}
        self.fields, self.terms, self.hyperparameters = {}, [], {}
        self._searches: dict[str, Callable[[Array], Array]] = {}
        self.frames: dict[str, Frame] = {}
        for rv in (rv for rv in snapshot.coefficients if rv.name in self.block_of):
            self.fields[rv.name] = snapshot.fields[rv.name]
            graphs = snapshot.translate(rv.owner.inputs[2:])
            self.hyperparameters[rv.name] = snapshot.function(graphs)
            for label, term in leaves(rv.owner.op.field.process.fill(graphs)).items():
                values = [term.hyperparameters.get(str(name)) for name in (term.roughness, "scale")]
                names = [snapshot.read_by(v) if isinstance(v, Variable) else [] for v in values]
                self.terms.append(Term(rv.name, label, *names))
                if isinstance(term, Warped):
                    stored: Any = leaves(rv.owner.op.field.process)[label]
                    search = Warping.find(snapshot, stored).search
                    self._searches[f"{rv.name} {label}"] = partial(search, self)
                elif isinstance(term, Selected):
                    self._plan_search(self.terms[-1], term)
        self.conditioning = {id(b): snapshot.function(b.conditioning) for b in self.laplace.blocks}
        self.everything = np.ones(len(snapshot.start), dtype=bool)
        self.profiles: dict[str, dict[str, list]] = {name: {} for name in self.fields}

    def _plan_search(self, term: Term, process: Selected) -> None:
        """Search the variable that selects, if it is one of the model's free variables."""
        snapshot, template = self.snapshot, leaves(self.fields[term.coefficients].process)
        stored = template[term.label].hyperparameters
        name = getattr(stored[process.selector], "name", "")
        if name in snapshot.held:
            self._searches[name] = partial(search_pattern, self, where=snapshot.held[name])
        elif name in snapshot.positions and isinstance(process, Projected):
            at = snapshot.held.get(getattr(stored["dimension"], "name", ""), np.zeros(0, int))
            where = snapshot.positions[name].reshape(snapshot.initial[name].shape)
            frame = Frame(where, lambda point: int(self.leaf(term, point).dimension), at)
            self.frames[name], self._searches[name] = frame, partial(frame.search, self)
            self.objective = self.objective.plus(frame.volume)
        elif name in snapshot.positions and snapshot.is_logarithmic[snapshot.positions[name][0]]:
            self._searches[name] = partial(search_bandwidths, self, where=snapshot.positions[name])

    @property
    def has_own_search(self) -> bool:
        """Whether selection or hidden layers are searched, in place of a scan of the roughness."""
        return bool(self._searches)

    @property
    def is_noise(self) -> Array:
        """Which coordinates may be log noise levels: the positive ones that no process reads."""
        own = [name for term in self.terms for name in (*term.roughness, *term.scale)]
        return self.objective.is_logarithmic & ~self.snapshot.mask(own)

    def quieter(self) -> Array:
        """Return the shifts of a point to try with a rougher function, in rows.

        Such a function looks no better until the noise falls by what it explains.
        """
        return np.unique(np.outer([0, _LOG_QUIETER], self.is_noise), axis=0)

    def search(self) -> tuple[Array, float]:
        """Return the best mode that this resolution shows, and its log density."""
        point = self.laplace.start
        self.sizes = self.objective.step_sizes(point)
        # A scale far too small leaves f at zero, where nothing but a leap reveals the signal.
        starts = [point]
        for term in self.terms:
            if term.scale and not self.block_of[term.coefficients].is_exact:
                starts = self.objective.peaks(starts[-1], self.snapshot.mask(term.scale), 2.0)
        if self._searches:  # f may explain nothing yet, which would shrink its scale for good
            point = starts[-1]
            for search in self._searches.values():
                point = search(point)
            starts = [point]
        point, log_density = self._best_of([self._try_find_mode(start) for start in starts])
        mixtures = [
            m for m in mixtures_of(self.snapshot.model) if m.coefficients.name in self.fields
        ]
        for mixture in mixtures * _MIXTURE_ROUNDS:
            point, log_density = self.find_mode(mixture.estimate(self, point))
        for term in self.terms:
            if self.snapshot.mask(term.roughness).any() and not (self._searches or mixtures):
                point, log_density = self._scan(term, point, log_density)
        if not np.isfinite(log_density):
            raise NotFiniteError
        return point, log_density

    def polish(self, point: Array) -> Array:
        """Climb the last hundredths of a standard deviation, which a sampler has no need of."""
        for _ in range(3):
            self.laplace.refit(point, self.sizes)
            point, _ = self.objective.maximize(
                point, self.sizes, self.everything, 40, tolerance=1e-4
            )
        return point

    def _best_of(self, modes: list[tuple[Array, float]]) -> tuple[Array, float]:
        """Return the highest mode, with the quadratics fitted there."""
        best = max(modes, key=lambda mode: mode[1])
        return best if len(modes) == 1 else self.find_mode(best[0])

    def find_mode(self, point: Array) -> tuple[Array, float]:
        """Climb to the nearest mode, refitting the quadratics on the way."""
        for _ in range(8):
            self.laplace.refit(point, self.sizes)
            self.sizes, before = (
                self.objective.step_sizes(point),
                self.objective.evaluate(point)[0],
            )
            point, log_density = self.objective.maximize(point, self.sizes, self.everything, 25)
            if not log_density > before + 0.1:
                break
        return point, log_density

    def _try_find_mode(self, point: Array) -> tuple[Array, float]:
        sizes = self.sizes
        try:
            return self.find_mode(point)
        except TRIAL_ERRORS:
            self.sizes = sizes
            return point, -np.inf

    def find_mode_from_roughness(self, term: Term, point: Array) -> tuple[Array, float]:
        """Fit the other variables to a term's new roughness, and then climb with all of them."""
        self.laplace.refit(point, self.sizes)
        self.laplace.unfollow_hyperparameters()
        others, reached = ~self.snapshot.mask(term.roughness), []
        for shift in self.quieter():
            starts = self.objective.peaks(point + shift, self.snapshot.mask(term.scale), 1.0)
            start = max(starts, key=lambda start: self.objective.evaluate(start)[0])
            self.sizes = self.objective.step_sizes(start)
            self.laplace.refit(start, self.sizes)
            reached.append(
                self._try_find_mode(self.objective.maximize(start, self.sizes, others, 10)[0])
            )
        return self._best_of(reached)

    def note_mode(self, point: Array, log_density: float) -> None:
        """Add a mode that no scan reached to the profiles."""
        for term in self.terms if np.isfinite(log_density) else ():
            self._extend_profile(term, [(point, log_density)])

    def _extend_profile(self, term: Term, grid_points: list[tuple[Array, float]]) -> None:
        template = leaves(self.fields[term.coefficients].process)[term.label]
        if not self.snapshot.mask(term.roughness).any():
            return
        values = [self.leaf(term, at).hyperparameters[template.roughness] for at, _ in grid_points]
        if np.ndim(values[0]) == 0:
            stored = template.hyperparameters[str(template.roughness)].name
            rows = np.column_stack([values, [grid_point[1] for grid_point in grid_points]])
            profile = self.profiles[term.coefficients].setdefault(stored, [])
            profile += rows[np.isfinite(rows[:, 1])].tolist()

    def _scan(self, term: Term, point: Array, log_density: float) -> tuple[Array, float]:
        """Walk the roughness both ways from a mode, and settle on any peak that might beat it."""
        direction = self.snapshot.mask(term.roughness)
        self.laplace.unfollow_hyperparameters()
        walks = [
            self._walk(term, point, log_density, sign * _GRID_STEP * direction) for sign in (-1, 1)
        ]
        profile = [*walks[0][::-1], (point, log_density), *walks[1]]
        log_densities = np.array([-np.inf, *(grid_point[1] for grid_point in profile), -np.inf])
        is_peak = (log_densities[1:-1] > log_densities[:-2]) & (
            log_densities[1:-1] >= log_densities[2:]
        )
        is_peak &= log_densities[1:-1] > log_densities.max() - _HOPELESS_NATS
        is_peak[len(walks[0])] = False
        for i in np.flatnonzero(is_peak):
            profile[i] = self._try_find_mode(profile[i][0])
        if is_peak.any():
            point, log_density = self._best_of(profile)
        else:
            self.laplace.refit(point, self.sizes)
        self._extend_profile(term, profile)
        return point, log_density

    def _walk(self, term: Term, point: Array, top: float, step: Array) -> list[tuple[Array, float]]:
        grid_points, free = [], step == 0
        # A cycle can lie beyond a deep valley, but only towards rougher functions.
        is_rougher = self.leaf(term, point + step).pace > self.leaf(term, point).pace
        was_resolved = not self.shortfall(term.coefficients, point)
        for _ in range(_MAX_GRID_POINTS):
            point, log_density = self.objective.maximize(point + step, self.sizes, free, 6)
            if not np.isfinite(log_density):
                break
            grid_points.append((point, log_density))
            top = max(top, log_density)
            if log_density < top - (1e4 if is_rougher else _HOPELESS_NATS):
                break
            is_resolved = not self.shortfall(term.coefficients, point)
            if was_resolved and not is_resolved:
                break
            was_resolved = is_resolved
        return grid_points

    def process(self, name: str, point: Array) -> Process:
        """Return a function's process, with the hyperparameters of a point."""
        return self.fields[name].process.fill(self.hyperparameters[name](point))

    def leaf(self, term: Term, point: Array) -> Any:
        """Return one term of `process`."""
        return leaves(self.process(term.coefficients, point))[term.label]

    def information(self, name: str, point: Array) -> float:
        """Return the data's total precision on a function."""
        block = self.block_of[name]
        return block.conditional.information(
            self.conditioning[id(block)](point), block.columns[name]
        )

    def shortfall(self, name: str, point: Array) -> str | None:
        """Say what a function's basis lacks at a point, if anything."""
        information = max(self.information(name, point), 1e-300)
        return self.fields[name].expansion.shortfall(self.process(name, point), information)
