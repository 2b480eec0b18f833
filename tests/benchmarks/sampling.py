"""Effective draws per CPU second, against the same model in plain PyMC at its best.

python tests/benchmarks/sampling.py --prior sqexp --kind poisson -n 200 2000
"""

import argparse
import time
from functools import cache, partial

import nutpie
from problems import KINDS, Problem
from timing import best_of, median_rate, run_nutpie

SEEDS = (1, 2, 3)


def measure_ours(model, monitored):
    start = time.process_time()
    model.logp()
    pilot = time.process_time() - start
    compiled = nutpie.compile_pymc_model(model)
    runs = [run_nutpie(compiled, monitored, seed) for seed in SEEDS]
    divergences = sum(run.divergences for run in runs)
    return median_rate(runs), f"{divergences} divergences, pilot {pilot:.1f} s"


def measure_peer(build, forms, options):
    @cache
    def prepared(centred):
        model, monitored = build(centred)
        return nutpie.compile_pymc_model(model), monitored

    def run(centred, adaptation, seed, limit):
        return run_nutpie(*prepared(centred), seed, adaptation, limit)

    variants = {
        f"{'centred' if centred else 'non-centred'}, {adaptation}": partial(
            run, centred, adaptation
        )
        for adaptation in ("low_rank", "diag")
        for centred in forms
    }
    winners = best_of(variants, SEEDS[: options.peer_seeds], options.patience)
    if not winners:
        return float("nan"), f"no variant gave 100 draws in {options.patience} s"
    labels, runs = zip(*winners, strict=True)
    divergences, least = sum(run.divergences for run in runs), min(run.ess for run in runs)
    return median_rate(runs), f"{' | '.join(labels)}; {divergences} divergences; ESS {least:.0f}+"


def report(label, sides):
    rates = {side: rate for side, (rate, _) in sides.items()}
    cells = [f"{side} {rate:.4g}/s ({note})" for side, (rate, note) in sides.items()]
    if len(rates) == 2:
        cells.append(f"ratio {rates['ours'] / rates['peer']:.3g}")
    print(f"{label}:", "; ".join(cells), flush=True)


def common_arguments(description, sizes):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-n", nargs="+", type=int, default=sizes)
    parser.add_argument("--side", nargs="+", choices=("ours", "peer"), default=["ours", "peer"])
    parser.add_argument("--patience", type=float, default=300, help="seconds for a peer's variant")
    parser.add_argument("--peer-seeds", type=int, default=len(SEEDS))
    return parser


def main():
    parser = common_arguments(__doc__, [200, 2_000, 20_000])
    parser.add_argument(
        "--prior", nargs="+", choices=("sqexp", "series"), default=["sqexp", "series"]
    )
    parser.add_argument("--kind", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    for n in options.n:
        for prior in options.prior:
            for kind in options.kind:
                problem, sides = Problem.simulate(kind, n), {}
                if "ours" in options.side:
                    sides["ours"] = measure_ours(*problem.ours(prior))
                if "peer" in options.side:
                    forms = (False, True) if prior == "sqexp" else (False,)
                    sides["peer"] = measure_peer(partial(problem.peer, prior), forms, options)
                report(f"{prior} {kind} n={n}", sides)


if __name__ == "__main__":
    main()
