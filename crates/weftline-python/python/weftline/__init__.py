"""An accelerator runtime: declare what each task reads and writes, and it orders, moves and overlaps the rest.

>>> import numpy as np
>>> import weftline as wl
>>> runtime = wl.Runtime()
>>> queue = runtime.default_device.new_queue()
>>> x = runtime.buffer_from(np.arange(4))
>>> _ = queue.host_task(lambda x: np.negative(x, out=x), x[2:].read_write())
>>> x.to_numpy()
array([ 0,  1, -2, -3])

Start at `Runtime`, `Buffer`, `Kernel` and `Queue`.
"""

from . import algorithms
from ._errors import (
    Aliased,
    Build,
    Cancelled,
    DeviceLost,
    DeviceNotFound,
    Driver,
    Error,
    HostWriteAlive,
    InvalidArgument,
    InvalidGroupSize,
    LengthMismatch,
    OnLoan,
    OutOfBounds,
    OutOfMemory,
    TaskFailed,
    Unsupported,
    WaitInsideTask,
)
from ._records import Limits, Parameter, Stats
from ._weftline import (
    Access,
    Buffer,
    Device,
    Event,
    Graph,
    Grid,
    Kernel,
    Loan,
    Local,
    Param,
    PendingRead,
    Queue,
    Runtime,
    Value,
    __version__,
    discard_write,
    read,
    read_write,
)

__all__ = [
    "Access",
    "Aliased",
    "Buffer",
    "Build",
    "Cancelled",
    "Device",
    "DeviceLost",
    "DeviceNotFound",
    "Driver",
    "Error",
    "Event",
    "Graph",
    "Grid",
    "HostWriteAlive",
    "InvalidArgument",
    "InvalidGroupSize",
    "Kernel",
    "LengthMismatch",
    "Limits",
    "Loan",
    "Local",
    "OnLoan",
    "OutOfBounds",
    "OutOfMemory",
    "Param",
    "Parameter",
    "PendingRead",
    "Queue",
    "Runtime",
    "Stats",
    "TaskFailed",
    "Unsupported",
    "Value",
    "WaitInsideTask",
    "__version__",
    "algorithms",
    "discard_write",
    "read",
    "read_write",
]
