"""What sums and products share: how users name their parts."""

from collections import Counter
from typing import Self

from pymc_bnp.processes.base import Process
from pymc_bnp.processes.composite import Composite
from pymc_bnp.processes.covariance import as_process


class Combination(Composite):
    """A composite that users build, from processes or from `pm.gp.cov` covariances."""

    def __init__(self, parts: dict[str, Process] | None = None, /, **named: Process) -> None:
        parts = {label: as_process(part) for label, part in ((parts or {}) | named).items()}
        if not parts:
            raise TypeError(f"{type(self).__name__} takes named processes, as in trend=SqExp().")
        super().__init__(parts)

    @classmethod
    def of(cls, *operands: Process) -> Self:
        """Label each operand by its class, unless it has labels already."""
        parts: dict[str, Process] = {}
        seen: Counter[str] = Counter()
        for operand in operands:
            own = (
                operand.parts if type(operand) is cls else {type(operand).__name__.lower(): operand}
            )
            for stem, part in own.items():
                label = stem
                while label in parts:
                    seen[stem] += 1
                    label = f"{stem}{seen[stem] + 1}"
                parts[label] = part
        return cls(parts)
