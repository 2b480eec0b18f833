"""The scores of ever rougher versions of a process, from which a basis is sized."""

from dataclasses import dataclass

from pymc_bnp.processes.base import Process


@dataclass(frozen=True, eq=False)
class GridPoint:
    """A version of the process at its best scale, and its log posterior up to a constant."""

    version: Process
    score: float


class RoughnessScan[Point: GridPoint](list[Point]):
    """The grid points that have been scored, from the smoothest on."""

    @property
    def best(self) -> Point:
        """The one with the highest score."""
        return max(self, key=lambda point: point.score)

    def deficit(self, position: int) -> float:
        """Return how many nats the point at this position scores below the best."""
        return self.best.score - self[position].score

    def within(self, nats: float) -> list[Process]:
        """Return the versions that score less than this below the best."""
        least = self.best.score - nats
        return [point.version for point in self if point.score > least]
