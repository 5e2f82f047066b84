"""Exact changes that make a program's density cheaper to sample, each able to recover what it removed."""
