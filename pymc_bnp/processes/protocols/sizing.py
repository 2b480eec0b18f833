"""A basis whose size follows from the response."""

from collections.abc import Iterator, Sequence
from typing import Self

from pymc_bnp.domains.bases import ProductBasis
from pymc_bnp.processes.base import Process
from pymc_bnp.processes.forms import BasisRequest
from pymc_bnp.processes.protocols.basis import HasBasis


class HasSizing(HasBasis, implied_by=("trials", "basis_for")):
    """The solver scores the `trials` on the response, and gives the plausible to `basis_for`."""

    @property
    def is_sized_by_response(self) -> bool:
        """Whether those two can size this one's basis more tightly than `generous_basis`."""
        return True

    def trials(self, request: BasisRequest) -> Iterator[tuple[Self, ProductBasis]]:
        """Yield ever rougher versions at unit scale, each with a basis that is just enough."""
        raise self._lacks("trials")

    def basis_for(
        self, request: BasisRequest, plausible: Sequence[Self], information: float, tight: bool
    ) -> ProductBasis:
        """Return a basis for the versions that the data leave plausible.

        It may drop what only smoother versions need if `tight`.
        """
        raise self._lacks("basis_for")


def is_sized_by_response(term: Process) -> bool:
    """Return whether the term's basis can be sized from a response."""
    return isinstance(term, HasSizing) and term.is_sized_by_response
