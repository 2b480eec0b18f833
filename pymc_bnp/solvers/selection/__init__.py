"""Regression under `SqExp(select=)` on many rows, after a search of all of them."""
