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
from ppl.inference.arguments import read_data
from ppl.inference.engine import Engine

if TYPE_CHECKING:
    from ppl.program import Program
    from ppl.results import Posterior


@dataclass(eq=False)
class Problem:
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
        from ppl.inference.prediction import predict

        return predict(self, posterior, data, given or {}, do or {})

    def update(self, data: Any, given: Mapping[str, Any] | None) -> Posterior:
        from ppl.inference.router import solve

        given = given or {}
        changed = [
            name for name in given if name in self.given and repr(given[name]) != repr(self.given[name])
        ]
        if changed:
            raise ModelError(
                f"There is evidence on {listing(changed)} already. To replace it, call `ppl.infer`."
            )
        if repeated := [name for name in read_data(self.model, data) if self.data.get(name) is not None]:
            raise ModelError(
                f"The data has {listing(repeated)} already. Call `ppl.infer` with all of the data."
            )
        more = {**self.data, **read_data(self.model, data)}
        return solve(replace(self, data=more, given={**self.given, **given}))
