"""The class that reads the draws of each kind of record."""

from pymc_bnp.posterior.densities import DensityPosterior
from pymc_bnp.posterior.draws import Draws
from pymc_bnp.posterior.functions import FunctionPosterior, SequencePosterior
from pymc_bnp.posterior.hazards import SurvivalPosterior
from pymc_bnp.posterior.intensities import IntensityPosterior
from pymc_bnp.posterior.joint_densities import JointDensityPosterior
from pymc_bnp.posterior.outputs import JointPosterior, JointRegressionPosterior, OutputDraws
from pymc_bnp.posterior.regressions import (
    MarginalizedPosterior,
    RegressionPosterior,
    SummedPosterior,
)
from pymc_bnp.storage.records import (
    DensityRecord,
    IntegratedRecord,
    JointDensityRecord,
    LatentRecord,
    PointProcessRecord,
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
    JointDensityRecord: JointDensityPosterior,
    PointProcessRecord: IntensityPosterior,
    SurvivalRecord: SurvivalPosterior,
}


def posterior_of(draws: Draws) -> FunctionPosterior:
    """Return what predicts, integrates and checks these draws."""
    if isinstance(draws, OutputDraws) and draws.is_joint:
        is_regression = isinstance(draws.record, RegressionRecord)
        return (JointRegressionPosterior if is_regression else JointPosterior)(draws)
    return POSTERIORS[type(draws.record)](draws)
