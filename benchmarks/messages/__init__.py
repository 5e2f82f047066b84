"""Belief propagation against PGMax, and the samplers against pyAgrum's."""
