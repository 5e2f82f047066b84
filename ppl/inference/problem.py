"""A model with its data, evidence and interventions: what an engine is asked to solve."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.inference import editing
from ppl.inference.arguments import read_data, require_assignments, require_no_data
from ppl.inference.engine import Engine
from ppl.networks import Network

if TYPE_CHECKING:
    from ppl.program import Program
    from ppl.results import Posterior
    from ppl.results.posterior import Evidence


@dataclass(eq=False)
class Problem:
    """`given` is what was seen after the intervention `do`."""

    model: Any
    data: Mapping[str, Any]
    given: Mapping[str, Any]
    do: Mapping[str, Any]
    seed: int | None = None
    progress: bool | None = None
    engine: Engine | None = None

    @cached_property
    def edited(self) -> Any:
        """The model after the intervention, then conditioned. It still takes the data."""
        model = editing.do(self.model, self.do) if self.do else self.model
        return editing.condition(model, self.given) if self.given else model

    @property
    def bound(self) -> Callable[[], Any]:
        return partial(self.edited, **self.data)

    @cached_property
    def program(self) -> Program:
        """The model's one trace. Raises `RandomControlFlow` if it has none."""
        from ppl.program import read_program

        return read_program(self.bound, self.data)

    @cached_property
    def entropy(self) -> int:
        """The seed, or a random one in its place."""
        return int(np.random.default_rng().integers(2**63)) if self.seed is None else int(self.seed)

    def generator(self, purpose: str) -> np.random.Generator:
        """A stream of its own for each purpose, the same on every call."""
        return np.random.default_rng([self.entropy, *purpose.encode()])

    def predict(
        self, posterior: Posterior, data: Any, given: Mapping[str, Any] | None, do: Mapping[str, Any] | None
    ) -> Posterior:
        from ppl.inference.prediction.exact import predict_exactly

        require_assignments(given=given, do=do)
        if (exact := predict_exactly(self, posterior, data, given or {}, do or {})) is not None:
            return exact
        from ppl.inference.prediction.drawing import predict

        return predict(self, posterior, data, given or {}, do or {})

    def pointwise(self, posterior: Posterior, most: float, predictive: bool) -> Evidence:
        from ppl.inference.pointwise import pointwise

        return pointwise(self, posterior, most, predictive)

    def remarks(self) -> list[str]:
        """For `explain`."""
        nodes = self.program.nodes.values() if "program" in vars(self) else ()
        if names := [
            n.name for n in nodes if n.site.knows is not None and n.is_latent and not n.site.intervened
        ]:
            return [f"The decisions {listing(names)} were taken at random. Use `do` or `ppl.solve`."]
        return []

    def update(self, data: Any, given: Mapping[str, Any] | None) -> Posterior:
        from ppl.inference.router import solve

        return solve(self.extended(data, given))

    def extended(self, data: Any, given: Mapping[str, Any] | None) -> Problem:
        """The problem with more evidence. An argument that has a value already gains steps or rows."""
        require_assignments(given=given)
        if isinstance(self.model, Network):
            require_no_data(data)
        data, given = read_data(self.model, data), given or {}
        longer = replace(self, data={**self.data, **data}, given={**self.given, **given})
        if any(self.data.get(name) is not None for name in data):
            from ppl.inference.streaming import joined

            longer = joined(self, data, given)
        changed = [
            name
            for name, value in given.items()
            if name in self.given
            and longer.given[name] is value
            and _spelt(value) != _spelt(self.given[name])
        ]
        if changed:
            raise ModelError(
                f"There is evidence on {listing(changed)} already. To replace it, call `ppl.infer`."
            )
        return longer


def _spelt(value: Any) -> str:
    """Every entry in full, which an array's own `repr` would round or leave out. NaN then equals NaN."""
    return repr(np.asarray(value, object).tolist())


def problem_behind(posterior: Posterior) -> Problem:
    """The model, data, evidence and interventions that a posterior or a prediction is for."""
    problem = getattr(posterior.origin, "problem", posterior.origin)
    if not isinstance(problem, Problem):
        raise ModelError("This question needs the model, which this posterior lacks. Ask it of the model.")
    return problem


def is_drawn_prediction(posterior: Posterior) -> bool:
    """Whether its draws hold what was learnt from data that the problem behind it no longer has."""
    return not (isinstance(posterior.origin, Problem) or posterior.outcomes([]).exact)
