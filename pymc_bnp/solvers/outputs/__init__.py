"""Functions with several outputs, and a basis for those that are correlated."""
