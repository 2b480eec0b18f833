"""The notebooks run, and the quickstart works from a wheel, outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[1]


@pytest.mark.long
@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_plots(path, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # test workers already fill the cores
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.slow
def test_quickstart_runs_from_the_installed_package(tmp_path):
    target = tmp_path / "installed"
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", target, ROOT]
    subprocess.run(install, check=True)
    script = "import runpy, sys, pymc_bnp; print(pymc_bnp.__file__); runpy.run_path(sys.argv[1])"
    result = subprocess.run(
        [sys.executable, "-c", script, ROOT / "examples" / "quickstart.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(target)},
        check=True,
        capture_output=True,
        text=True,
    )
    assert result.stdout.startswith(str(target))
    assert "volume_sigma" in result.stdout
    assert (tmp_path / "quickstart.png").read_bytes().startswith(b"\x89PNG")
