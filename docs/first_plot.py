"""Draw the README's figure, by running its example."""

import re
from pathlib import Path

import pymc_bnp as bnp

here, names = Path(__file__), {}
exec(
    re.findall(r"```python\n(.*?)```", (here.parents[1] / "README.md").read_text(), re.S)[0], names
)
bnp.plot_terms(names["idata"], "mpg").savefig(here.with_suffix(".png"), dpi=90)
