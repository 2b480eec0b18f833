"""The CPU time and peak memory of a new process, imports and compilation included.

Each case runs twice, so that the timed run has a warm cache. Chains run one after the other.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET = 1000


def fit(side, kind, n):
    """Run `pm.sample`, and print the seconds that 1,000 effective draws take from the start."""
    import pymc as pm
    from problems import Problem
    from timing import least_ess

    if kind == "density":
        import densities

        model, monitored = densities.ours(densities.simulate(n))
    else:
        problem = Problem.simulate(kind, n)
        model, monitored = problem.ours("sqexp") if side == "ours" else problem.peer("sqexp", False)
    start, on_this_thread = time.process_time(), time.thread_time()
    idata = pm.sample(model=model, chains=2, cores=1, random_seed=1, quiet=True)
    finished = time.process_time()
    sampling = finished - start - (time.thread_time() - on_this_thread)  # nutpie's own threads
    shortfall = max(TARGET / least_ess(monitored(idata)) - 1, 0)
    # The extra draws need no tuning, which is 400 of a chain's 1,400 iterations.
    print(finished + shortfall * sampling / 1.4)


def run(command, **options):
    """Return the CPU seconds, the output and the peak memory in GB."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, output, usage.ru_maxrss / 1e6


def whole_wait(side, kind, n):
    for _ in range(2):
        _, output, memory = run([sys.executable, __file__, "--fit", side, kind, str(n)])
    return f"{side} {float(output.split()[-1]):.1f} s, {memory:.2f} GB"


def cold_quickstart():
    script = Path(__file__).resolve().parents[2] / "examples" / "quickstart.py"
    with tempfile.TemporaryDirectory() as empty:
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={empty}", "NUMBA_CACHE_DIR": empty}
        return run([sys.executable, script], cwd=empty, env=os.environ | caches)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["quickstart", "small", "million"])
    parser.add_argument("--fit", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fit:
        fit(*options.fit[:2], int(options.fit[2]))
        sys.exit()
    if "quickstart" in options.parts:
        print(f"quickstart, cold cache: {cold_quickstart():.1f} s", flush=True)
    for n in (200, 2_000) if "small" in options.parts else ():
        for kind in ("regression", "poisson"):
            waits = [whole_wait(side, kind, n) for side in ("ours", "peer")]
            print(f"{kind} n={n}:", "; ".join(waits), flush=True)
    for kind in ("regression", "density") if "million" in options.parts else ():
        print(f"{kind} n=1,000,000:", whole_wait("ours", kind, 1_000_000), flush=True)
