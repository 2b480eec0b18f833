"""The package loads its parts when they are first used."""

import subprocess
import sys

import cloudpickle
import pymc as pm
import pytest
from support import X, Y

import pymc_bnp as bnp


def python(code, **options):
    subprocess.run([sys.executable, "-c", code], check=True, **options)


def test_the_import_alone_loads_nothing():
    python("import sys, pymc_bnp; assert not {'numpy', 'pymc_bnp.models'} & set(sys.modules)")


def test_every_public_name_is_found_and_no_other():
    for name in bnp.__all__:
        assert getattr(bnp, name).__name__.rpartition(".")[-1] == name
    assert set(bnp.__all__) <= set(dir(bnp))
    for name in ("missing", "Composite", "models.latent", ""):
        assert not hasattr(bnp, name)


@pytest.mark.long
def test_an_unpickled_model_brings_its_checks_and_step_methods(tmp_path):
    with pm.Model() as model:
        pm.Normal("y", bnp.Latent("f", bnp.SqExp(), X), observed=Y)
    (tmp_path / "model").write_bytes(cloudpickle.dumps(model))
    python(
        "import pickle, sys; pickle.load(open('model', 'rb'));"
        "assert {'pymc_bnp.models.reuse', 'pymc_bnp.inference.tail_step'} <= set(sys.modules);"
        "assert not {'pymc_bnp.posterior', 'pymc_bnp.theory'} & set(sys.modules)",
        cwd=tmp_path,
    )
