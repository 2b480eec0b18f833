"""The peers of `large.py`. Run each in an environment of its own, on one thread.

python large_peers.py gpboost 20 | gpboost_real argo2016 | gpjax | ptgp
"""

import sys

import numpy as np
from large_problems import field, real, scores, timed


def _gpboost_model(x, neighbors):
    import gpboost as peer

    options = {"cov_function": "matern", "cov_fct_shape": 1.5, "gp_approx": "vecchia"}
    return peer.GPModel(gp_coords=x, num_neighbors=neighbors, num_parallel_threads=1, **options)


def _gpboost_fit(model, x, y, new, new_y, truth, has_level):
    ones = [np.ones((len(one), 1)) if has_level else None for one in (x, new)]
    with timed("fit"):
        model.fit(y, X=ones[0])
    with timed("predict"):
        found = model.predict(gp_coords_pred=new, X_pred=ones[1], predict_var=True)
    print(np.ravel(model.get_cov_pars()), scores(found["mu"], found["var"], new_y, truth))


def gpboost(neighbors):
    x, y, *held_out = field(100_000)
    with timed("set-up"):
        model = _gpboost_model(x, int(neighbors))
    _gpboost_fit(model, x, y, *held_out, has_level=False)
    start = np.array([0.09, 1.0, 0.1])
    with timed("likelihood"):
        model.neg_log_likelihood(start, y)
    # Half the difference is one likelihood and one gradient.
    for steps in (1, 3):
        options = {"optimizer_cov": "gradient_descent", "maxit": steps, "init_cov_pars": start}
        with timed(f"{steps} gradient steps"):
            model.fit(y, params=options | {"lr_cov": 1e-6, "delta_rel_conv": 1e-30})


def gpboost_real(name):
    x, y, *held_out = real(name)
    _gpboost_fit(_gpboost_model(x, 20), x, y, *held_out, has_level=True)


def gpjax():
    import jax

    jax.config.update("jax_enable_x64", True)
    import equinox
    import gpjax as peer

    x, y = field(50_000)[:2]
    with timed("imports and data"):
        data = peer.Dataset(x, y[:, None])
    prior = peer.gps.Prior(
        kernel=peer.kernels.Matern32(lengthscale=0.2), mean_function=peer.mean_functions.Zero()
    )
    model = prior * peer.likelihoods.Gaussian(obs_stddev=0.5)
    family = peer.variational_families.CollapsedVariationalGaussian(model, x[:200])
    step = equinox.filter_jit(equinox.filter_value_and_grad(peer.objectives.collapsed_elbo))
    print(jax.block_until_ready(step(family, data))[0])
    with timed("ELBO and gradient", 3):
        for _ in range(3):
            jax.block_until_ready(step(family, data))


def ptgp():
    import ptgp as peer
    import pytensor
    import pytensor.tensor as pt

    x, y = field(50_000)[:2]
    with timed("imports and data"):
        inputs = [pt.dscalar(), pt.dscalar(), pt.dscalar(), pt.matrix(shape=(None, 2)), pt.vector()]
    ls, scale, sigma, rows, response = inputs
    model = peer.gp.VFE(
        kernel=scale**2 * peer.kernels.Matern32(input_dim=2, ls=ls),
        sigma=sigma,
        inducing_variable=peer.inducing.Points(pt.as_tensor(x[:200])),
    )
    bound = peer.objectives.collapsed_elbo(model, rows, response)
    bound = getattr(bound, "elbo", bound)
    step = pytensor.function(inputs, [bound, *pt.grad(bound, inputs[:3])])
    print(step(0.2, 1.0, 0.5, x, y))
    with timed("ELBO and gradient", 3):
        for _ in range(3):
            step(0.2, 1.0, 0.5, x, y)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
