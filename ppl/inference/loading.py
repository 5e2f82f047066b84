"""Reading a saved posterior, and joining it to its model again."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.inference.ancestral import network_variables
from ppl.inference.asking import pose
from ppl.networks import Network
from ppl.results import Posterior, Variable


def load(
    path: str | PathLike[str],
    model: Any = None,
    *,
    data: Mapping[str, Any] | None = None,
    do: Mapping[str, Any] | None = None,
) -> Posterior:
    """The posterior that `save` wrote. With its `model`, it can predict.

    The file holds the data and interventions, except for functions and distributions: give those again.
    """
    from ppl.results.files import read

    posterior = read(Path(path))
    if model is None:
        return posterior
    if not (question := posterior.question):
        raise ModelError("The file holds a prediction, which cannot predict in turn. Load it with no model.")
    again = {"data": data or {}, "do": do or {}}
    for argument, supplied in again.items():
        if set(supplied) != set(omitted := question["omitted"][argument]):
            raise ModelError(
                f"Of `{argument}`, the file lacks {listing(omitted) if omitted else 'nothing'}. Pass "
                f"`ppl.load` just that as `{argument}=`."
            )
    data, do = (question[argument] | dict(supplied) for argument, supplied in again.items())
    if posterior.params:
        from ppl.inference.parameters import StartingAt

        model = StartingAt(posterior.params).wrap(model)
    problem = pose(model, data, question["given"], do, posterior.record["seed"])
    if isinstance(model, Network):
        sites = network_variables(model)
    else:
        from ppl.inference.variables import describe_all

        sites = describe_all(problem.program)
    saved = posterior.variables
    if changed := [name for name in {**saved, **sites} if _form(saved.get(name)) != _form(sites.get(name))]:
        raise ModelError(
            f"This is not the model that was saved: the sites {listing(changed)} differ. Give the model as "
            "it was, or fit this one with `ppl.infer`."
        )
    posterior.origin = problem
    return posterior


def _form(variable: Variable | None) -> Any:
    return variable and (variable.axes, variable.states, variable.is_discrete)
