"""Plain results, which the native module makes."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Stats:
    """Totals since the runtime started; exact once `Runtime.wait` has returned."""

    launches: int
    """Launches of device code, however they were sent."""
    bytes_to_device: int
    bytes_to_host: int
    bytes_between_devices: int
    device_allocations: int
    """Blocks of device memory given to buffers, from a pool or from the driver."""


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel's device code, as far as its compiler tells."""

    name: str | None
    type_name: str | None
    kind: Literal["range", "const_range", "local", "value", "unsupported", "unknown"]
    size: int | None
    """The bytes of a value."""


@dataclass(frozen=True)
class Limits:
    """What a launch must keep to, on a device or of one kernel there."""

    max_group_items: int
    """Work-items in one group, all dimensions multiplied."""
    max_group: tuple[int, int, int]
    max_groups: tuple[int, int, int]
    required_group: tuple[int, int, int] | None
    local_bytes: int
    """The work-group memory that a group may have in all."""
    static_local_bytes: int
    """The part of that which the kernel declares itself."""
