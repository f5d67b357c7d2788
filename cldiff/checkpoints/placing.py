"""What `load` makes of `map_location`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from cldiff.graph.host import Array
from cldiff.ops.options import DeviceLike, hosted
from cldiff.runtime.devices import Device, find_device
from cldiff.tensors.core import unwrap, wrap

MapLocation = DeviceLike | Mapping[str, DeviceLike] | Callable[[Any, str], Any]
# From the elements, and the name of the device that they were saved from, to their new device.
Placer = Callable[[Array, str], Device | None]


def placer(map_location: MapLocation) -> Placer:
    """Return the function that places each storage."""
    if map_location is None or isinstance(map_location, (Device, str, int)):
        device = _named(map_location)
        return lambda elements, location: device
    if isinstance(map_location, Mapping):
        devices = {location: _named(device) for location, device in map_location.items()}
        return lambda elements, location: devices.get(location)
    if not callable(map_location):
        raise TypeError(
            "load: map_location must be a device, a dict or a function, "
            f"not {type(map_location).__name__}"
        )

    def ask(elements: Array, location: str) -> Device | None:
        """A tensor stands in for the storage, since it has `cpu`, `cuda` and `to` as well."""
        placed = map_location(wrap(hosted(elements.reshape(-1))), location)
        return None if placed is None else unwrap(placed).device

    return ask


def _named(device: DeviceLike) -> Device | None:
    return None if device is None else find_device(device)
