"""`do` and `condition` for any model. A network edits its tables; a function gets a handler."""

from collections.abc import Mapping
from functools import update_wrapper
from typing import Any

from ppl.core.context import HANDLERS
from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.networks import Network


def do(model: Any, values: Mapping[str, Any] | None = None) -> Any:
    """The model after an intervention. With the mapping alone, a context manager.

    A constant removes the site's factor and its incoming edges, and a distribution replaces them. A function
    is applied to the site's natural value, and `ppl.at` sets a part of it. A name may also be an argument's.
    """
    return _edited("do", model, values)


def condition(model: Any, values: Mapping[str, Any] | None = None) -> Any:
    """The model with those sites observed. With the mapping alone, a context manager.

    A `ppl.Likelihood` is virtual evidence.
    """
    return _edited("condition", model, values)


def _edited(how: str, model: Any, values: Mapping[str, Any] | None) -> Any:
    if isinstance(model, Network) and values is not None:
        return getattr(model, how)(values)
    from ppl import handlers

    if values is None:
        if callable(model):
            raise ModelError(f"`{how}` needs the values too: write `{how}(model, {{name: value}})`.")
        return getattr(handlers, how)(model)
    require_model(model)
    return Edited(how, model, getattr(handlers, how)(values))


class Edited:
    """A function under `do` or `condition`, which remembers its parts."""

    def __init__(self, how: str, model: Any, handler: Any) -> None:
        self.how, self.model, self.values, self._run = how, model, handler.values, handler.wrap(model)
        update_wrapper(self, model, updated=())

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._run(*arguments, **keywords)


def split_evidence(model: Any, given: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The function with its `condition`s taken off, and their evidence joined to `given`."""
    if not isinstance(model, Edited):
        return model, dict(given)
    inner, evidence = split_evidence(model.model, given)
    if model.how == "do":
        return (model if inner is model.model else do(inner, model.values)), evidence
    own = {name: value for name, value in model.values.items() if value is not None}
    if twice := [name for name in own if evidence.get(name) is not None]:
        raise ModelError(f"There is evidence on {listing(twice)} twice. Give it once.")
    return inner, evidence | own


def require_model(model: Any) -> None:
    if not callable(model):
        raise ModelError(
            f"A model is a function or a network, not {type(model).__name__}. Pass the function itself, "
            "without calling it, or open a network file with `ppl.read`."
        )


def under_open_blocks(model: Any) -> Any:
    """The model as edited by the blocks around the question, such as `with do(...)`."""
    blocks = HANDLERS.get()
    if not blocks:
        return model
    from ppl import handlers

    edits = handlers.do, handlers.condition
    others = handlers.scale, handlers.mask, handlers.substitute, handlers.reparam
    if not all(isinstance(block, edits + others) for block in blocks):
        return model  # the question is asked inside a running model, whose handlers are its own
    for block in reversed(blocks):
        model = (
            _edited(type(block).__name__, model, block.values) if type(block) in edits else block.wrap(model)
        )
        if hasattr(block, "seen"):  # the question checks the names
            block.seen.update(block.values)
    return model
