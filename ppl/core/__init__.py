"""Errors, small records, names, and factors with their contraction. NumPy only."""
