"""Comparisons of ppl with its peers. `python -m benchmarks.<name>` runs one and prints its table."""
