"""Gaussian expectation propagation.

`structure` proves that a program suits it, and `design` finds its matrices. The kernels `propagation`,
`precision` and `quadrature` know nothing of sites. `solving` joins them.
"""
