"""Causal questions: identification, estimation and counterfactuals."""
