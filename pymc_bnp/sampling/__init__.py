"""Changes of variable that let plain NUTS sample a Gaussian process quickly."""
