"""Exact changes to a program's density that make it cheaper to sample, each able to recover what it removed."""
