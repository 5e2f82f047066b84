"""Identification on large graphs, and estimation with intervals beside DoWhy."""
