"""Learning networks from tables, beside pyAgrum, pgmpy and causal-learn."""
