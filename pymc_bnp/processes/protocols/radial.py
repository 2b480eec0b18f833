"""A covariance as a function of a distance, for Vecchia's solver and for inducing points."""

from pymc_bnp.processes.base import Process
from pymc_bnp.processes.forms import RadialForm


class HasRadialForm(Process, implied_by=("radial_form",)):
    """The solvers for large data tabulate its correlation, in place of calling `kernel`."""

    @property
    def radial_form(self) -> RadialForm | None:
        """The covariance in that form, or `None` if it has none on this domain."""
        raise self._lacks("radial_form")


def radial_form(term: Process) -> RadialForm | None:
    """Return the term's covariance as a function of a distance, if it is one."""
    return term.radial_form if isinstance(term, HasRadialForm) else None
