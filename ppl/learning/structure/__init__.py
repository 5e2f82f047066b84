"""A network's graph from a table of data."""
