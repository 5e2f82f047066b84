"""The command that solves a decision problem."""
