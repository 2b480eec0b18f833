"""The solver of a joint density whose f depends on up to three columns or directions."""
