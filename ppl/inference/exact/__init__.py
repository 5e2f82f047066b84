"""Exact answers for discrete models, by contracting their tables."""
