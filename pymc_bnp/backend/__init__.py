"""What the other layers need from PyTensor, numba and LAPACK. Nothing here knows about priors."""
