"""The commands that identify and estimate causal effects."""
