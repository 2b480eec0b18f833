"""Covariances on manifolds against geometric-kernels: `manifold_kernels.py PEER_PYTHON`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.polynomial import legendre

import pymc_bnp as bnp
from pymc_bnp.domains.sphere import to_degrees, to_vectors

SETTINGS = [(np.inf, 0.5), (2.5, 2.0), (1.5, 0.5), (1.5, 0.1)]


def process(nu, ls, domain):
    if np.isinf(nu):
        return bnp.Heat(ls**2 / 2, 1, domain=domain)
    return bnp.Matern(nu, ls=ls, scale=1, domain=domain)


def long_sum(nu, ls, vectors):
    degrees = np.arange(2000.0)
    values = degrees * (degrees + 1)
    spectrum = (
        np.exp(-values * ls**2 / 2) if np.isinf(nu) else (2 * nu / ls**2 + values) ** -(nu + 1)
    )
    terms = (2 * degrees + 1) * spectrum
    return legendre.legval((vectors @ vectors.T).clip(-1, 1), terms / terms.sum())


def main(python):
    rng = np.random.default_rng(0)
    places, angles = to_degrees(rng.normal(size=(2000, 3))), rng.uniform(0, 2 * np.pi, 100)
    vectors, upper = to_vectors(places), np.triu(rng.random((40, 40)) < 0.1, 1)
    adjacency = 1.0 * (upper + upper.T)
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder) / "given.npz", Path(folder) / "found.npz"
        np.savez(given, vectors=vectors, angles=angles, adjacency=adjacency, settings=SETTINGS)
        script = Path(__file__).with_name("geometric_peer.py")
        subprocess.run([python, script, given, found], check=True)
        peer = dict(np.load(found))

    cases = {
        "sphere": (bnp.Sphere(), places[:200]),
        "circle": (bnp.Circle(), angles),
        "graph": (bnp.Graph(adjacency, dimension=2), np.arange(40)),
    }
    for name, (domain, x) in cases.items():
        for nu, ls in SETTINGS:
            ours, theirs = process(nu, ls, domain).covariance(x), peer[f"{name} {nu} {ls}"]
            line = f"{name}, nu {nu}, ls {ls}: we differ by {np.abs(ours - theirs).max():.1e}"
            if name == "sphere":
                truth = long_sum(nu, ls, vectors[:200])
                line += f"; errors {np.abs(ours - truth).max():.1e} (ours)"
                line += f" and {np.abs(theirs - truth).max():.1e}"
            print(line)

    seconds, truth = [], long_sum(1.5, 0.5, vectors[:200])
    for _ in range(7):
        start = time.process_time()
        gram = process(1.5, 0.5, bnp.Sphere()).covariance(places)
        seconds.append(time.process_time() - start)
    for side, times, block in (("ours", seconds, gram), ("peer", peer["seconds"], peer["gram"])):
        error = np.abs(block[:200, :200] - truth).max()
        print(f"Gram matrix of 2,000 points, {side}: {np.median(times):.3f} s, error {error:.1e}")


if __name__ == "__main__":
    main(sys.argv[1])
