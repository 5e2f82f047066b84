"""Filtering, smoothing, decoding and fitting, against hmmlearn, statsmodels and dynamax."""
