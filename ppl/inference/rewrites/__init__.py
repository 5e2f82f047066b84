"""Exact changes that make a program's density cheaper to sample, each able to recover what it removed."""

from ppl.core.errors import ModelError


class Unsummable(ModelError):
    """A support moves with a latent site in such a way that the finite sites must be sampled too."""
