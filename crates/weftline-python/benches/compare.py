"""Times weftline beside CuPy, on a CUDA device, or beside PyOpenCL, on an OpenCL one.

    python compare.py [--matrix 1138_bus.mtx] [workload ...]

The two sides take turns in one process, after a round that is not counted. Each result is checked. Medians are shown.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import weftline as wl

Array = NDArray[Any]
Run = Callable[[], Array]

OPENCL = "kernel void add(global float* x, float a) { x[get_global_id(0)] += a; }"
CUDA = 'extern "C" __global__ void add(float* x, float a) { x[blockIdx.x * blockDim.x + threadIdx.x] += a; }'
ONE = np.float32(1)
TINY, GROUP = 64, 64
LAUNCHES, ROUND_TRIPS = 20_000, 2_000
GIB_OF_FLOATS = 1 << 28


class Weftline:
    def __init__(self) -> None:
        self.runtime = wl.Runtime()
        self.queue = self.runtime.default_device.new_queue()
        self.kernel = wl.Kernel("add", opencl=OPENCL, cuda=CUDA)

    def chain(self) -> Array:
        queue, kernel, x = self.queue, self.kernel, self.runtime.zeros(TINY, np.float32)
        for _ in range(LAUNCHES):
            queue.launch(kernel, TINY, x.read_write(), ONE)
        return x.to_numpy()

    def round_trips(self, data: Array) -> Array:
        queue, kernel, x = self.queue, self.kernel, self.runtime.zeros(TINY, np.float32)
        for _ in range(ROUND_TRIPS):
            queue.upload(data, x)
            queue.launch(kernel, TINY, x.read_write(), ONE)
            data = x.to_numpy()
        return data

    def there_and_back(self, data: Array) -> Array:
        x = self.runtime.buffer_from(data)
        self.queue.launch(self.kernel, wl.Grid(data.size, GROUP), x.read_write(), ONE)
        return x.to_numpy()

    def solver(self, matrix: Any, b: Array) -> Run:
        sys.path.append(str(Path(__file__).parent.parent / "examples"))
        import cg

        solver = cg.Solver(self.runtime, matrix)
        return lambda: solver.solve(b)[0]


class CuPy:
    def __init__(self, device: wl.Device) -> None:
        import cupy

        cupy.cuda.Device(int(device.selector.removeprefix("cuda:"))).use()
        self.cupy, self.kernel = cupy, cupy.RawKernel(CUDA, "add")

    def chain(self) -> Array:
        kernel, x = self.kernel, self.cupy.zeros(TINY, np.float32)
        for _ in range(LAUNCHES):
            kernel((1,), (TINY,), (x, ONE))
        return np.asarray(x.get())

    def round_trips(self, data: Array) -> Array:
        kernel, x = self.kernel, self.cupy.zeros(TINY, np.float32)
        for _ in range(ROUND_TRIPS):
            x.set(data)
            kernel((1,), (TINY,), (x, ONE))
            data = x.get()
        return data

    def there_and_back(self, data: Array) -> Array:
        x = self.cupy.asarray(data)
        self.kernel((data.size // GROUP,), (GROUP,), (x, ONE))
        return np.asarray(x.get())

    def solver(self, matrix: Any, b: Array) -> Run:
        import cupyx.scipy.sparse as sparse
        import cupyx.scipy.sparse.linalg as linalg

        on_device = sparse.csr_matrix(matrix)
        jacobi = sparse.diags(self.cupy.asarray(1 / matrix.diagonal()), format="csr")
        return lambda: np.asarray(linalg.cg(on_device, self.cupy.asarray(b), rtol=1e-8, M=jacobi)[0].get())


class PyOpenCL:
    def __init__(self, device: wl.Device) -> None:
        import pyopencl as cl

        platforms = (platform for platform in cl.get_platforms() if platform.name == device.platform)
        devices = (other for platform in platforms for other in platform.get_devices() if other.name == device.name)
        same = next(devices, None) or sys.exit(f"PyOpenCL does not find {device.name}")
        self.cl, self.context = cl, cl.Context([same])
        self.queue = cl.CommandQueue(self.context)
        self.kernel = cl.Kernel(cl.Program(self.context, OPENCL).build(), "add")
        self.kernel.set_scalar_arg_dtypes([None, np.float32])

    def buffer_from(self, data: Array) -> Any:
        return self.cl.Buffer(self.context, self.cl.mem_flags.COPY_HOST_PTR, hostbuf=data)

    def download(self, x: Any, size: int) -> Array:
        values = np.empty(size, np.float32)
        self.cl.enqueue_copy(self.queue, values, x)
        return values

    def chain(self) -> Array:
        queue, kernel, x = self.queue, self.kernel, self.buffer_from(np.zeros(TINY, np.float32))
        for _ in range(LAUNCHES):
            kernel(queue, (TINY,), None, x, ONE)
        return self.download(x, TINY)

    def round_trips(self, data: Array) -> Array:
        queue, kernel, x = self.queue, self.kernel, self.buffer_from(data)
        for _ in range(ROUND_TRIPS):
            # Dropping this event would wait for it.
            upload = self.cl.enqueue_copy(queue, x, data, is_blocking=False)
            kernel(queue, (TINY,), None, x, ONE)
            data = self.download(x, TINY)
            del upload
        return data

    def there_and_back(self, data: Array) -> Array:
        x = self.buffer_from(data)
        self.kernel(self.queue, (data.size,), (GROUP,), x, ONE)
        return self.download(x, data.size)


@dataclass
class Workload:
    ours: Run
    theirs: Run
    expected: float
    """Every element of the result."""
    steps: int = 1
    rounds: int = 7


def measure(name: str, work: Workload) -> None:
    seconds: tuple[list[float], list[float]] = ([], [])
    for _ in range(1 + work.rounds):
        for run, times in zip((work.ours, work.theirs), seconds, strict=True):
            start = time.perf_counter()
            result = run()
            times.append((time.perf_counter() - start) / work.steps)
            if not work.expected - 1e-5 < float(result.min()) <= float(result.max()) < work.expected + 1e-5:
                sys.exit(f"{name}: the results run from {result.min()} to {result.max()}, not {work.expected}")
            del result
    ours, theirs = (statistics.median(times[1:]) for times in seconds)
    scale, unit = (1e6, "µs") if work.steps > 1 else (1e3, "ms")
    first = f"(first round: {seconds[0][0] * scale:.1f}, {seconds[1][0] * scale:.1f})"
    print(f"{name:12}{ours * scale:10.2f} {unit}{theirs * scale:10.2f} {unit}{ours / theirs:8.2f} ×  {first}")


def main() -> None:
    names = ["chain", "round-trip", "gibibyte", "cg"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", help=f"some of: {', '.join(names)}")
    parser.add_argument("--matrix", type=Path, help="a Matrix Market file for cg, which runs only on CUDA")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(names):
        parser.error(f"there is no workload {min(unknown)}")
    wanted = options.workloads or names

    ours = Weftline()
    device = ours.runtime.default_device
    if device.backend == "host":
        sys.exit("there is no CUDA or OpenCL device")
    theirs = CuPy(device) if device.backend == "cuda" else PyOpenCL(device)
    print(f"{device.name}\n{'':12}{'weftline':>13}{type(theirs).__name__:>13}")

    if "chain" in wanted:
        measure("chain", Workload(ours.chain, theirs.chain, LAUNCHES, LAUNCHES))
    if "round-trip" in wanted:
        tiny = np.zeros(TINY, np.float32)
        trips = Workload(lambda: ours.round_trips(tiny), lambda: theirs.round_trips(tiny), ROUND_TRIPS, ROUND_TRIPS)
        measure("round-trip", trips)
    if "gibibyte" in wanted:
        large = np.ones(GIB_OF_FLOATS, np.float32)
        there = Workload(lambda: ours.there_and_back(large), lambda: theirs.there_and_back(large), 2, rounds=3)
        measure("gibibyte", there)
    if "cg" in wanted and options.matrix and isinstance(theirs, CuPy):
        import scipy.io
        import scipy.sparse

        matrix = scipy.sparse.csr_matrix(scipy.io.mmread(options.matrix, spmatrix=False))
        b = matrix @ np.ones(matrix.shape[0])
        measure("cg", Workload(ours.solver(matrix, b), theirs.solver(matrix, b), 1, rounds=3))
    elif "cg" in wanted:
        print("cg          needs --matrix and a CUDA device")


if __name__ == "__main__":
    main()
