"""The names under which a model holds a tempered likelihood."""

RHO, POTENTIAL = "_rho", "_tempering"  # after the observed variable's own
