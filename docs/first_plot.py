"""Draw the README's figure: its example, and the same model on a rate that varies faster."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pymc_bnp as bnp

year, grid = np.arange(1900, 2020), np.linspace(1900, 2019, 500)
figure, axes = plt.subplots(1, 2, figsize=(9, 2.6), sharey=True, layout="constrained")
for ax, pace in zip(axes, (12, 3), strict=True):
    count = np.random.default_rng(0).poisson(np.exp(2 + np.sin(year / pace)))
    with pm.Model():
        f = bnp.RescaledSqExp("f", year)
        pm.Poisson("count", pm.math.exp(pm.Normal("intercept", 0, 5) + f), observed=count)
        idata = pm.sample(random_seed=0)
    bnp.diagnose(idata)
    rate = np.exp(bnp.predict(idata, "f", grid) + idata.posterior["intercept"])
    ax.scatter(year, count, s=6, color="0.45", linewidths=0, label="counts")
    ax.plot(grid, np.exp(2 + np.sin(grid / pace)), "--", color="C3", linewidth=1, label="true rate")
    ax.plot(grid, rate.mean(("chain", "draw")), color="C0", label="posterior mean")
    bounds = rate.quantile([0.055, 0.945], ("chain", "draw"))
    ax.fill_between(grid, *bounds, color="C0", alpha=0.25, linewidth=0, label="89% interval")
    ax.set_title(f"learnt lengthscale: {idata.posterior['f_ls'].median():.0f} years", size="medium")
    ax.spines[["top", "right"]].set_visible(False)
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100)
