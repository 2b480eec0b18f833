"""What the other layers need from PyTensor and numba. Nothing here knows about priors."""
