"""Compiled radial covariances, and the rest that the Vecchia and inducing solvers share."""
