"""From a causal question and a graph to a formula in the observed variables, or the reason for none."""
