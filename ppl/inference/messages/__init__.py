"""Message passing on factor graphs that are too wide for exact inference. NumPy only."""
