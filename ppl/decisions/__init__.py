"""What should be done: expected utility, policies, and the value of information."""

from ppl.decisions.information import value_of_information
from ppl.decisions.policy import Policy, Solution
from ppl.decisions.solving import solve

__all__ = ["Policy", "Solution", "solve", "value_of_information"]
