"""Which kind of Gibbs sampling a program gets."""

from contextlib import suppress

from ppl.core.errors import TooLarge
from ppl.inference.gibbs.engine import Gibbs
from ppl.inference.gibbs.mixed import alternate
from ppl.inference.gibbs.sampling import sample_tables
from ppl.inference.mcmc.engine import NUTS
from ppl.inference.messages.discrete import discrete
from ppl.inference.problem import Problem
from ppl.results import Posterior
from ppl.results.posterior import CHAINS, DRAWS


def sample_program(problem: Problem, settings: Gibbs) -> Posterior:
    """On tables if all is finite. With continuous sites, summing the finite ones out beats sampling them."""
    unknowns = problem.program.unknowns(problem.program.relevant)
    with suppress(TooLarge):
        if all(node.is_finite for node in unknowns):
            return sample_tables(discrete(problem, "Gibbs"), settings)
        if all(node.is_finite or not node.is_discrete for node in unknowns):
            posterior = NUTS(settings.draws or DRAWS, settings.chains or CHAINS, repair=True).run(problem)
            note = "Gibbs handed the model to NUTS, since no discrete site is left once it sums them out."
            posterior.explanation = (note, *posterior.explanation)
            return posterior
    return alternate(problem, settings)
