"""The CUDA streams of PyTorch and CuPy.

DLPack orders a consumer after a producer once, when an array is handed over. Handing it back needs the other library's
stream again, later, and only that library can say which it is and keep it alive. Neither library is ever imported here.
"""

import sys
from collections.abc import Iterator
from types import ModuleType

Stream = tuple[int, object]
"""A `CUstream`, and an object that keeps it from being destroyed."""

LEGACY = 1
"""The default stream, for DLPack and for CUDA alike. The libraries themselves call it 0."""


def _of_torch(torch: ModuleType, device: int) -> Stream:
    stream = torch.cuda.current_stream(device)
    return stream.cuda_stream or LEGACY, stream


def _of_cupy(cupy: ModuleType, device: int) -> Stream:
    stream = cupy.cuda.get_current_stream(device)
    return stream.ptr or LEGACY, stream


def of_array(array: object, device: int) -> Stream | None:
    """Give the current stream of the array's library, if that is one of the two."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return _of_torch(torch, device)
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        return _of_cupy(cupy, device)
    return None


def _known(device: int) -> Iterator[Stream]:
    yield LEGACY, None
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        yield _of_torch(torch, device)
    if cupy := sys.modules.get("cupy"):
        yield _of_cupy(cupy, device)


def by_handle(handle: int, device: int) -> Stream | None:
    """Give the stream that a consumer has named, if it can be kept alive."""
    return next((stream for stream in _known(device) if stream[0] == handle), None)
