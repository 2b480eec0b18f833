"""The latent Gaussian model in a PyMC model: its Laplace fit, its modes and its transport."""
