"""Summing finite discrete sites out of a program, a whole plate or scan at a time.

`variables` numbers the sites' elements, `terms` tabulates what reads them, `planning` chooses the `steps`
that eliminate them, and `sums` puts these together.
"""

from ppl.inference.rewrites.summing.removal import sum_out

__all__ = ["sum_out"]
