"""Fit the yearly flow of the Nile, print a summary and save a plot as quickstart.png.

The data are from Cobb (1978), in the public domain, as shipped with statsmodels.
"""

import arviz as az
import pymc as pm
from statsmodels.datasets import nile

import pymc_bnp as bnp

data = nile.load_pandas().data

with pm.Model():
    bnp.Regression("volume", bnp.SqExp(), data["year"], observed=data["volume"])
    idata = pm.sample(random_seed=1)

print(az.summary(idata, var_names=["volume_ls", "volume_scale", "volume_sigma"]))
bnp.diagnose(idata)
bnp.plot_function(idata, "volume").savefig("quickstart.png")
print("Saved quickstart.png")
