"""Distributions made from other distributions."""
