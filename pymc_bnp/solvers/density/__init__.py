"""The grids on which a density is normalised."""
