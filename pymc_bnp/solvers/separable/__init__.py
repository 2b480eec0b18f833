"""The solver of a conditional density under selection, whose precision is a Kronecker product."""
