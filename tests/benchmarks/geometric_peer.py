"""geometric-kernels' side of `manifold_kernels.py`, run by an interpreter that has it."""

import sys
import time

import numpy as np
from geometric_kernels.kernels import MaternGeometricKernel, default_feature_map
from geometric_kernels.spaces import Circle, Graph, Hypersphere

given, found = np.load(sys.argv[1]), {}


def parameters(nu, ls):
    return {"nu": np.array([nu]), "lengthscale": np.array([ls])}


sphere = MaternGeometricKernel(Hypersphere(2))
cases = {
    "sphere": (sphere, given["vectors"][:200]),
    "circle": (MaternGeometricKernel(Circle(), num=2000), given["angles"][:, None]),
    "graph": (MaternGeometricKernel(Graph(given["adjacency"])), np.arange(40)[:, None]),
}
for name, (kernel, x) in cases.items():
    for nu, ls in given["settings"]:
        if name == "graph":  # its exponent there is ν, where ours is ν + d/2 with d = 2
            own = parameters(nu + 1, ls * np.sqrt(1 + 1 / nu))
        else:
            own = parameters(nu, ls)
        found[f"{name} {nu} {ls}"] = kernel.K(own, x, x)

feature_map, seconds = default_feature_map(kernel=sphere), []
for _ in range(7):
    start = time.process_time()
    _, features = feature_map(given["vectors"], parameters(1.5, 0.5))
    gram = features @ features.T
    seconds.append(time.process_time() - start)
np.savez(sys.argv[2], seconds=seconds, gram=gram[:200, :200], **found)
