"""Check a fit, and say in words what to do about it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats import ess, rhat

from pymc_bnp.common.arrays import Array
from pymc_bnp.common.progress import progress_bars
from pymc_bnp.posterior.approximation import approximation_findings
from pymc_bnp.posterior.concurvity import concurvity_findings
from pymc_bnp.posterior.deep import has_walkers, hidden_names, knot_findings
from pymc_bnp.posterior.draws import Draws, describe_finished, select_draws
from pymc_bnp.posterior.kinds import posterior_of
from pymc_bnp.posterior.nested_laplace import is_from_chains, laplace_findings
from pymc_bnp.posterior.outputs import as_function, by_output
from pymc_bnp.posterior.residuals import describe_dispersion, describe_roughness, describe_structure
from pymc_bnp.posterior.selection import indicators, selecting_terms, selector_names
from pymc_bnp.posterior.terms import FormulaTerms, terms_of
from pymc_bnp.processes.composite import leaves
from pymc_bnp.processes.hyperparameters import Stored
from pymc_bnp.processes.parametric import INTERCEPT
from pymc_bnp.solvers.base import Target
from pymc_bnp.storage.records import Report
from pymc_bnp.storage.trees import finished_part, piece_names

MAX_RHAT, MIN_ESS = 1.01, 400
_CHECKED_INPUTS = 12
_FEW_DRAWS = 3
_UNRESOLVED_SHARE = 0.02
_BETTER_NATS = 5.0
_INCLUSION_GAP = 0.25
_LISTED = 8


def diagnose(idata: xr.DataTree, *, show: bool = True, model: Any = None) -> list[str]:
    """Print what is wrong with a fit and what to do, and return those findings.

    It checks divergences, R-hat and effective sample size, that each basis resolves the
    posterior, that every chain reached the best mode that the pilot found, and that the residuals
    there show no cycle, correlation or overdispersion. It also names terms that stand in for each
    other, and a `SqExp` that is too smooth for the data. A function is judged by its values, and a
    formula's terms and coefficients each alone.

    Parameters
    ----------
    idata, model
        As for `predict`.
    show : bool
        Whether to print.

    Returns
    -------
    list of str
        Each finding with its remedy. It is empty if all is well.

    Examples
    --------
    >>> findings = bnp.diagnose(idata, show=False)
    """
    names, findings = piece_names(idata, model), []
    if "posterior" not in idata.children:
        raise ValueError("idata has no posterior draws.")
    if part := finished_part(idata["posterior"].to_dataset()):
        idata = select_draws(idata, part)
        findings.append(f"{describe_finished(part)} Only those were checked. Sample again.")
    pieces = [Draws(idata, name, model) for name in names]
    functions = [*map(as_function, pieces)]
    with progress_bars(show):
        each = [one for draws in functions for one in by_output(draws)]
        findings += [*laplace_findings(idata), *_divergences(idata), *_mixing(idata, each)]
    for whole, draws in zip(pieces, functions, strict=True):
        findings += [*posterior_of(draws).findings(), *_disputed_inputs(draws)]
        findings += [*knot_findings(draws), *concurvity_findings(draws)]
        findings += approximation_findings(whole, show)
        if report := draws.report:
            findings += [*_missed_modes(draws, report), *_unresolved(whole, report)]
            findings += (describe_structure(draws, one) for one in report.structures)
            findings += [describe_dispersion(draws, report.dispersion)] if report.dispersion else []
            findings += _too_smooth(draws, report)
    if show:
        passed = (
            f"No problems found: no divergences, R-hat < {MAX_RHAT} and effective sample size > "
            f"{MIN_ESS} throughout, and no sign of an unresolved basis, of a better mode or of "
            "structure left in the residuals."
        )
        print("\n".join(f"- {finding}" for finding in findings) or passed)
    return findings


def _divergences(idata: xr.DataTree) -> Iterator[str]:
    if "sample_stats" in idata.children and "diverging" in idata["sample_stats"]:
        diverging = idata["sample_stats"]["diverging"]
        if count := int(diverging.sum()):
            yield (
                f"{count} of {diverging.size} draws diverged, so part of the posterior may be "
                "missing. Sample again with target_accept=0.95. If that does not help, give the "
                "scale or the intercept a tighter prior."
            )


def _mixing(idata: xr.DataTree, pieces: list[Draws]) -> Iterator[str]:
    posterior = idata["posterior"].to_dataset()
    skipped = {name for draws in pieces for name in _unchecked(draws)}
    checked = {str(name): values for name, values in posterior.items() if name not in skipped}
    for draws in pieces:
        points = draws.typical_inputs(_CHECKED_INPUTS)
        paths = posterior_of(draws).values(Target(points, joint=False))
        checked[f"the function {draws.subject}"] = draws.label(paths, points)
        for label, own in _formula_parts(draws, points).items():
            parts = own.reshape(*draws.shape, -1)
            checked[f"{label} in {draws.name}"] = xr.DataArray(parts, dims=("chain", "draw", "row"))
    rhats, sizes, are_chains = {}, {}, is_from_chains(idata)
    for name, values in checked.items():
        values = values.transpose("chain", "draw", ...).astype(float)
        flat = values.to_numpy().reshape(*values.shape[:2], -1)
        moving = flat[..., np.ptp(flat, axis=(0, 1)) > 0]
        if moving.size:
            array = xr.DataArray(moving, dims=("chain", "draw", "entry"))
            sizes[name] = float(ess(array).min())
            rhats[name] = float(rhat(array).max()) if are_chains and len(moving) > 1 else 1.0
    if high := {name: value for name, value in rhats.items() if not value < MAX_RHAT}:
        remedy = (
            "Raise tune=, so that each chain searches for more of the posterior's modes."
            if has_walkers(idata)
            else "Sample longer. If it stays high, the posterior has several modes."
        )
        yield (
            f"The chains disagree: R-hat is {_listed(high, '.3f')}, and should be under "
            f"{MAX_RHAT}. {remedy}"
        )
    if low := {name: value for name, value in sizes.items() if not value > MIN_ESS}:
        yield (
            f"The effective sample size is {_listed(low, '.0f', is_low=True)}, and should be "
            f"over {MIN_ESS}. Raise draws= or chains=."
        )
    if are_chains and posterior.sizes["chain"] < 2:
        yield "R-hat needs two or more chains. Sample again with chains=4."


def _formula_parts(draws: Draws, points: Array) -> dict[str, Array]:
    """Return the draws of a formula's smooths and group effects, and of its coefficients.

    Terms without a basis are what these leave of the whole function.
    """
    if not (
        isinstance(terms := terms_of(draws), FormulaTerms) and (each := terms.on_basis(points))
    ):
        return {}
    found = {label: values for label, values in each.items() if terms.positions([label])}
    if terms.formula.has_intercept and not terms.formula.centred_later:
        found[INTERCEPT] = terms.values([INTERCEPT], Target(points[:1]), None)
    return found | terms.named_coefficients()


def _unchecked(draws: Draws) -> Iterator[str]:
    """Name the variables of a piece that R-hat would misjudge. Its function stands for them."""
    yield from (draws.record.coefficients, draws.name)
    for leaf in leaves(draws.field.process).values():
        # Variances go with their coefficients.
        yield getattr(leaf.hyperparameters.get("mixing"), "name", "")
    yield from selector_names(draws)
    yield from hidden_names(draws)


def _disputed_inputs(draws: Draws) -> Iterator[str]:
    for term in selecting_terms(draws):
        by_chain = indicators(draws, None, term).mean("draw")
        gaps = by_chain.max("chain") - by_chain.min("chain")
        if disputed := gaps["input"][gaps > _INCLUSION_GAP].to_numpy().tolist():
            yield (
                f"The chains disagree on whether {draws.name} uses the inputs {disputed[:10]}: "
                f"their inclusion probabilities differ by up to {gaps.max():.2f}. Sample longer, "
                "with more chains. If those inputs stand in for each other, keep one of them."
            )


def _listed(values: dict[str, float], style: str, is_low: bool = False) -> str:
    """Of many, only the worst are named."""
    worst = sorted(values, key=values.__getitem__, reverse=not is_low)[:_LISTED]
    text = ", ".join(f"{values[name]:{style}} for {name}" for name in values if name in worst)
    return text + f" (the worst of {len(values)})" * (len(values) > _LISTED)


def _missed_modes(draws: Draws, report: Report) -> Iterator[str]:
    for name, profile in report.profiles.items():
        values, log_densities = np.array(sorted(map(tuple, profile))).T
        best, chains = np.argmax(log_densities), draws[Stored(name)].reshape(draws.shape)
        # The scan is coarse, so a chain reached its peak if it came between the next grid points.
        low, high = values[max(best - 1, 0)], values[min(best + 1, len(values) - 1)]
        reached = ((chains >= low) & (chains <= high)).any(axis=1)
        gaps = log_densities[best] - np.interp(chains, values, log_densities).max(axis=1)
        if len(missed := np.flatnonzero(~reached & (gaps > _BETTER_NATS))):
            yield (
                f"Chains {missed.tolist()} stayed near {name} = {np.median(chains[missed]):.3g} "
                f"and never visited a better mode at {values[best]:.3g}, about "
                f"{gaps[missed].min():.0f} nats higher. Sample again with "
                f"initvals={{{name!r}: {values[best]:.3g}}}."
            )


def _too_smooth(draws: Draws, report: Report) -> Iterator[str]:
    """Overdispersion, or a pattern that the residuals show, is the likelier cause of roughness."""
    explained = {axis for one in report.structures for axis in one.axes}
    for axis, nats in report.rougher or ():
        if not (report.dispersion or axis in explained):
            yield describe_roughness(draws, int(axis), nats)


def _unresolved(draws: Draws, report: Report) -> Iterator[str]:
    if not np.any(report.information):
        return
    expansion, information = draws.field.expansion, np.maximum(report.information, 1e-300)
    messages = [expansion.shortfall(one, information) for one in draws.processes]
    found = [message for message in messages if message]
    if len(found) > _UNRESOLVED_SHARE * len(messages):
        yield (
            f"The basis of {draws.name} is too small in {len(found) / len(messages):.0%} of the "
            f"draws, so it smooths more than the prior asks. {found[len(found) // 2]}"
        )
    omitted = [expansion.omission(one, information) for one in draws.thinned(_FEW_DRAWS).processes]
    if len(found := [message for message in omitted if message]) > _FEW_DRAWS // 2:
        yield f"{draws.name} is smoother than the prior asks. {found[0]}"
