"""How a process is computed. Pass one of these, or its name, as `solver=`."""

from pymc_bnp.solvers.auto import Auto
from pymc_bnp.solvers.base import Solver
from pymc_bnp.solvers.basis import Basis
from pymc_bnp.solvers.exact import Exact
from pymc_bnp.solvers.inducing import Inducing
from pymc_bnp.solvers.markov import Markov
from pymc_bnp.solvers.sparse import Sparse
from pymc_bnp.solvers.vecchia import Vecchia

__all__ = ["Auto", "Basis", "Exact", "Inducing", "Markov", "Solver", "Sparse", "Vecchia"]
