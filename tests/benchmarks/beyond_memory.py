"""A `Regression` on Parquet files through Dask: CPU seconds, passes and peak memory.

    python beyond_memory.py write FOLDER --rows 100000000
    python beyond_memory.py fit FOLDER
    python beyond_memory.py subset FOLDER

`subset` fits the first file through Dask and in memory, and compares the posteriors.
"""

import argparse
import resource
import time
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm

import pymc_bnp as bnp
from pymc_bnp.domains.partitions import Partitions

FORMULA = "s(x) + s(z) + w + region"
REGIONS = ["north", "east", "south", "west", "island"]
FILE_ROWS = 1_000_000


def truth(frame):
    codes = frame["region"].map(REGIONS.index).to_numpy(int)
    return np.sin(frame["x"]) + np.tanh(frame["z"]) + 0.3 * frame["w"] + 0.2 * codes


def inputs(rng, count):
    regions = pd.Categorical.from_codes(rng.integers(0, 4, count), REGIONS)
    numbers = {"x": rng.uniform(0, 10, count), "z": rng.normal(size=count)}
    frame = pd.DataFrame(numbers | {"w": rng.normal(size=count)}, dtype="float32")
    return frame.assign(region=regions)


def write(folder, rows):
    """The island has three rows, all in the last file."""
    folder.mkdir(parents=True)
    count = rows // FILE_ROWS
    for number in range(count):
        frame = inputs(rng := np.random.default_rng(number), FILE_ROWS)
        if number == count - 1:
            frame.loc[:2, "region"] = "island"
        frame["y"] = truth(frame) + rng.normal(size=FILE_ROWS)
        options = {"index": False, "compression": None, "use_dictionary": ["region"]}
        frame.to_parquet(folder / f"{number:03}.parquet", **options)


def timed(label, function):
    start, found = time.process_time(), function()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{label}: {time.process_time() - start:.1f} s, peak {peak:.2f} GB", flush=True)
    return found


def model_of(frame):
    with pm.Model() as model:
        bnp.Regression("y", FORMULA, frame, observed=frame["y"])
    return model


def curves(idata):
    new = inputs(np.random.default_rng(999), 2_000)
    return bnp.predict(idata, "y", new), truth(new).to_numpy()


def fit(folder, _):
    fold = Partitions.fold
    Partitions.fold = lambda self, step, *rest: timed(f"  {step}", lambda: fold(self, step, *rest))
    model = timed("build", lambda: model_of(dd.read_parquet(folder)))
    quick = timed("laplace", lambda: bnp.laplace(model, random_seed=0))
    quick.to_netcdf(folder.with_suffix(".nc"))
    idata = timed("sample", lambda: pm.sample(model=model, cores=1, random_seed=0, quiet=True))
    print(bnp.summary(idata, "y"))
    for one in (quick, idata):
        found, expected = curves(one)
        error, sd = found.mean(("chain", "draw")) - expected, found.std(("chain", "draw"))
        print(f"error {np.mean(error**2).item() ** 0.5:.2g}, sd {np.mean(sd**2).item() ** 0.5:.2g}")
        bnp.diagnose(one)
    timed("plot_terms", lambda: bnp.plot_terms(idata, "y").savefig(folder.with_suffix(".png")))


def subset(folder, _):
    frame = pd.read_parquet(min(folder.iterdir()))
    (first, _), (second, _) = (
        curves(timed(label, lambda x=x: bnp.laplace(model_of(x), 4_000, random_seed=0)))
        for label, x in {"Dask": dd.from_pandas(frame, npartitions=10), "pandas": frame}.items()
    )
    draws = "chain", "draw"
    gaps = (first.mean(draws) - second.mean(draws)) / second.std(draws)
    ratios = first.std(draws) / second.std(draws)
    print(f"means differ by {np.mean(gaps**2).item() ** 0.5:.3f} sd")
    print(f"sds differ by {np.mean((ratios - 1) ** 2).item() ** 0.5:.1%}")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (write, fit, subset)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=10**8)
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()
    with dask.config.set(scheduler="threads", num_workers=given.threads):
        tasks[given.task](given.folder, given.rows)
