"""Distributions of whole sequences."""

from ppl.distributions.sequential.hidden_markov import HiddenMarkov
from ppl.distributions.sequential.linear_gaussian import LinearGaussian
from ppl.distributions.sequential.markov_chain import MarkovChain

__all__ = ["HiddenMarkov", "LinearGaussian", "MarkovChain"]
