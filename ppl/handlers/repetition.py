"""What plates and scans share: each gives the sites inside it an axis."""

from typing import Any

from ppl.core.errors import ModelError
from ppl.distributions import Distribution
from ppl.handlers.site import Frame, Shape, Site
from ppl.handlers.stack import Handler, active


class Repetition(Handler):
    """A plate, or one step of a scan."""

    frame: Frame
    step: Any = None


def require_free_name(name: str) -> None:
    if any(isinstance(handler, Repetition) and handler.frame.name == name for handler in active()):
        raise ModelError(f"The plate or scan {name!r} is inside another of the same name. Rename one.")


def within_plates(site: Site, distribution: Distribution) -> Distribution:
    """The distribution, repeated along the site's plates."""
    shape = plate_shape(site, distribution.batch_shape)
    return distribution if shape == distribution.batch_shape else distribution.expand(shape)


def plate_shape(site: Site, batch_shape: Shape) -> Shape:
    """`batch_shape`, broadcast to the site's plates."""
    plates = site.plates
    shape = [1] * (-min(plates, default=0) - len(batch_shape)) + list(batch_shape)
    unclaimed = [size for dim, size in enumerate(shape, -len(shape)) if dim not in plates]
    for dim, plate in plates.items():
        is_column = plate.extent > 1 and plate.extent in unclaimed  # what (n, 1) against (n,) leaves
        if is_column or shape[dim] not in (1, plate.extent):
            raise ModelError(
                f"The site {site.place} has batch shape {batch_shape}, but its plate {plate.name!r} of size "
                f"{plate.extent} calls for {(plate.extent,) + (1,) * (-dim - 1)}. Check the lengths, flatten "
                "a column with `.ravel()`, or declare other axes by a plate or `.to_event(1)`."
            )
        shape[dim] = plate.extent
    return tuple(shape)
