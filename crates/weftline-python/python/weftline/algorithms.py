"""Scans, sorts, reductions, histograms and compaction, for every number type on every device.

Each function takes a queue and then buffers, or other libraries' arrays, whose elements it sees in one row. They need
no declaration. It finds its own scratch memory, can be recorded, and gives the same bits on every device.
"""

from ._weftline import (
    compact,
    exclusive_scan,
    histogram,
    inclusive_scan,
    maximum,
    maximum_with_position,
    minimum,
    minimum_with_position,
    sort,
    sort_by_key,
    sum,
)

__all__ = [
    "compact",
    "exclusive_scan",
    "histogram",
    "inclusive_scan",
    "maximum",
    "maximum_with_position",
    "minimum",
    "minimum_with_position",
    "sort",
    "sort_by_key",
    "sum",
]
