"""A process as a linear stochastic differential equation, for the Markov solver."""

from pymc_bnp.common.arrays import Numeric
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.forms import StateBlock


class HasStateSpace(Process, implied_by=("state_block",)):
    """`state_block` gives the states' structure, and `dynamics` their parameters."""

    @property
    def state_block(self) -> StateBlock | None:
        """The states, or `None` if this smoothness or domain has no finite number of them."""
        raise self._lacks("state_block")

    def dynamics(self) -> tuple[Numeric, Numeric, Numeric]:
        """Return the rate at which time runs, the noise's intensity and the starting variance."""
        raise self._lacks("dynamics")


def state_block(term: Process) -> StateBlock | None:
    """Return the term's states, if it is Markov."""
    return term.state_block if isinstance(term, HasStateSpace) else None
