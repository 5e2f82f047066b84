"""What the arguments of a `LinearGaussian` must be."""

from types import ModuleType

from ppl.core.errors import ModelError
from ppl.distributions import constraints
from ppl.distributions.arrays import Numeric, as_array
from ppl.distributions.membership import tolerance
from ppl.sequences.kalman_forward import STEP_NDIM, StateSpace


class _Semidefinite(constraints.Constraint):
    event_dim = 2

    def _contains(self, value: Numeric, xp: ModuleType) -> Numeric:
        variances = xp.diagonal(value, axis1=-2, axis2=-1)
        sds = xp.sqrt(xp.where(variances > 0, variances, abs(variances).max(-1, keepdims=True) + 1e-30))
        scaled = value / sds[..., None] / sds[..., None, :]  # so that the units of each row do not matter
        is_symmetric = (abs(scaled - scaled.mT) <= tolerance(value)).all((-2, -1))
        smallest = xp.linalg.eigvalsh(xp.where(is_symmetric[..., None, None], scaled, 0))[..., 0]
        return is_symmetric & (smallest >= -1e-9)

    def __str__(self) -> str:
        return "the symmetric positive semidefinite matrices"


CONSTRAINTS = {
    name: _Semidefinite() if name.endswith("cov") else constraints.independent(constraints.real, ndim)
    for name, ndim in STEP_NDIM.items()
}


def shaped(given: StateSpace) -> dict[str, Numeric]:
    """The arguments as arrays, with any axes of size one that were left out."""
    parts = {
        name: as_array(value, f"LinearGaussian's {name}")
        for name, value in given._asdict().items()
        if value is not None or not name.endswith("offset")
    }
    states = parts["initial_mean"].shape[-1] if parts["initial_mean"].ndim else 1
    outputs = parts["emission"].shape[-2] if parts["emission"].ndim > 1 else 1
    for name, value in parts.items():
        rows = outputs if name.startswith("emission") else states
        wanted = (rows, states if name == "emission" else rows)[: STEP_NDIM[name]]
        is_series = value.ndim == 1 and value.size > 1 and not name.startswith("initial")
        if max(wanted) == 1 and value.ndim < 2:
            value = value.reshape((-1,) * is_series + wanted)
        elif name == "emission" and value.ndim == 1:
            value = value[None]
        if value.shape[-len(wanted) :] != wanted or not value.size:
            raise ModelError(
                f"LinearGaussian's {name} has shape {parts[name].shape}, but must end in {wanted}: "
                f"initial_mean gives {states} states, and emission {outputs} outputs."
            )
        parts[name] = value
    return parts
