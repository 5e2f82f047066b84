"""A network's tables or regressions from a table of data, given its graph."""
