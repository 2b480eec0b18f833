"""The class that reads the draws of each kind of record."""

from pymc_bnp.posterior.densities import DensityPosterior
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.functions import FunctionPosterior, SequencePosterior
from pymc_bnp.posterior.hazards import SurvivalPosterior
from pymc_bnp.posterior.regressions import (
    MarginalizedPosterior,
    RegressionPosterior,
    SummedPosterior,
)
from pymc_bnp.storage.records import (
    DensityRecord,
    IntegratedRecord,
    LatentRecord,
    RegressionRecord,
    SequenceRecord,
    SummedRecord,
    SurvivalRecord,
)

POSTERIORS: dict[type, type[FunctionPosterior]] = {
    LatentRecord: FunctionPosterior,
    RegressionRecord: RegressionPosterior,
    IntegratedRecord: MarginalizedPosterior,
    SummedRecord: SummedPosterior,
    SequenceRecord: SequencePosterior,
    DensityRecord: DensityPosterior,
    SurvivalRecord: SurvivalPosterior,
}


def posterior_of(draws: Draws) -> FunctionPosterior:
    """Return what predicts, integrates and checks these draws."""
    return POSTERIORS[type(draws.record)](draws)
