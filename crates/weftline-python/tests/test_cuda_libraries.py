"""The exchange with PyTorch and CuPy, in CUDA memory. Each side is slow, so a missing order gives a wrong value."""

import contextlib
import gc

import numpy as np
import pytest
from support import add, refused

import weftline as wl

ONE = np.int32(1)
CYCLES = 40_000_000
SLOW_ADD = f"""extern "C" __global__ void slow_add(int* a, int n) {{
    int before = a[threadIdx.x];
    for (long long start = clock64(); clock64() - start < {CYCLES};) {{}}
    a[threadIdx.x] = before + n; }}"""
slow_add = wl.Kernel("slow_add", cuda=SLOW_ADD)
GRID = wl.Grid(4, 4)


class Torch:
    def __init__(self):
        self.torch = pytest.importorskip("torch")
        self.from_dlpack = self.torch.from_dlpack

    def zeros(self, size):
        return self.torch.zeros(size, dtype=self.torch.int32, device="cuda")

    def slowly_double(self, array):
        before = array.clone()
        self.torch.cuda._sleep(CYCLES)
        array.copy_(before + before)

    def address(self, array):
        return array.data_ptr()

    def new_stream(self):
        return self.torch.cuda.stream(self.torch.cuda.Stream())


class CuPy:
    def __init__(self):
        self.cupy = pytest.importorskip("cupy")
        self.from_dlpack, self.wait = self.cupy.from_dlpack, self.cupy.RawKernel(SLOW_ADD, "slow_add")

    def zeros(self, size):
        return self.cupy.zeros(size, np.int32)

    def slowly_double(self, array):
        before = array.copy()
        self.wait((1,), (4,), (before, np.int32(0)))
        array[...] = before + before

    def address(self, array):
        return array.data.ptr

    def new_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)


@pytest.fixture
def runtime():
    try:
        return wl.Runtime(default_device="cuda:0")
    except wl.DeviceNotFound:
        pytest.skip("there is no CUDA device")


@pytest.fixture(params=[Torch, CuPy])
def library(request, runtime):
    library = request.param()
    # A first call compiles, which would let the other side finish.
    library.slowly_double(warm := library.zeros(4))
    warm.tolist()
    slow_add.build(runtime.default_device)
    return library


@pytest.fixture(params=["default stream", "own stream"])
def stream(request, library):
    with library.new_stream() if request.param == "own stream" else contextlib.nullcontext():
        yield


@pytest.mark.usefixtures("stream")
def test_an_argument_is_in_order_with_its_librarys_stream(runtime, queue, library):
    array = library.zeros(8)
    for _ in range(3):
        queue.launch(slow_add, GRID, wl.read_write(array[2:6]), ONE)
        library.slowly_double(array[2:6])
    assert array.tolist() == [0, 0, 14, 14, 14, 14, 0, 0]
    runtime.wait()
    assert runtime.stats() == wl.Stats(3, 0, 0, 0, 0)


@pytest.mark.usefixtures("stream")
def test_a_loan_is_in_order_with_the_borrowers_stream(runtime, queue, library):
    x = runtime.zeros(8, np.int32)
    for _ in range(3):
        queue.launch(slow_add, GRID, x[4:].read_write(), ONE)
        with queue.lend(x[4:].read_write()) as loan:
            library.slowly_double(library.from_dlpack(loan))
            with refused(wl.OnLoan):
                queue.fill(x, 0)
    assert x.to_numpy().tolist() == [0] * 4 + [14] * 4
    assert (runtime.stats().bytes_to_device, runtime.stats().bytes_to_host) <= (0, 32)


def test_neither_direction_waits_for_the_device(runtime, queue, library):
    # It runs until the host, through pinned memory, lets it end.
    torch = pytest.importorskip("torch")
    flag = torch.zeros(1, dtype=torch.int32).pin_memory()
    body = "for (long long start = clock64(); !*(volatile int*)flag && clock64() - start < 4e10;) {}"
    gated = wl.Kernel("gated", cuda=f'extern "C" __global__ void gated(int* a, size_t flag) {{ {body} }}')
    array, x = library.zeros(4), runtime.zeros(4, np.int32)
    try:
        event = queue.launch(gated, 1, wl.read_write(array), np.uint64(flag.data_ptr()))
        queue.copy(array, x)
        with queue.lend(x.read_write()) as loan:
            library.from_dlpack(loan)
        assert not event.is_done()
    finally:
        flag[0] = 1
    runtime.wait()


def test_a_stream_may_be_gone_before_its_loan_ends(runtime, queue, library):
    x = runtime.buffer_from([1, 2, 3, 4], np.int32)
    with queue.lend(x.read_write()) as loan:
        with library.new_stream():
            library.slowly_double(library.from_dlpack(loan))
        gc.collect()
    assert x.to_numpy().tolist() == [2, 4, 6, 8]


def test_a_library_that_is_not_known_is_ordered_too(runtime, queue, library):
    class Unknown:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    with library.new_stream():
        array = library.zeros(4)
        for _ in range(2):
            queue.launch(slow_add, GRID, Unknown(array), ONE)
            library.slowly_double(array)
        with runtime.from_dlpack(array) as x:
            with queue.lend(x.read_write()) as loan:
                loan.__dlpack__(stream=-1)
                library.slowly_double(array)
            assert x.to_numpy().tolist() == [12] * 4


def test_borrowed_memory_is_shared_never_evicted_and_brought_back(library):
    runtime = wl.Runtime(default_device="cuda:0", device_memory_limit=1 << 20)
    queue, array = runtime.default_device.new_queue(), library.zeros(1 << 20)
    with runtime.from_dlpack(array) as x:
        graph = queue.record(lambda queue: [queue.launch(add, x.size, x.read_write(), ONE) for _ in range(2)])
        for other in [runtime.zeros(1 << 17, np.int32) for _ in range(6)]:
            queue.copy(x[: other.size], other)
            graph.replay()
        queue.host_task(lambda x: np.negative(x, out=x), x[:2].read_write())
        with queue.lend(x[1:].read_write()) as loan:
            assert library.address(library.from_dlpack(loan)) == library.address(array) + 4
    assert array[:3].tolist() == [-12, -12, 12]


def test_an_exported_array_outlives_everything(library):
    runtime = wl.Runtime(default_device="cuda:0")
    queue = runtime.default_device.new_queue()
    with queue.lend(runtime.buffer_from(np.full(1 << 20, 7, np.int32)).read()) as loan:
        lent = library.from_dlpack(loan)
    queue.fill(runtime.zeros(1 << 20, np.int32), 9).wait()
    del runtime, queue, loan
    gc.collect()
    assert int(lent.sum()) == 7 << 20


def test_algorithms_take_tensors_and_bfloat16_is_bytes(runtime, queue):
    torch = pytest.importorskip("torch")
    keys = torch.rand(100_000, device="cuda")
    expected = keys.sort().values
    wl.algorithms.sort(queue, keys)
    assert torch.equal(keys, expected)
    halves, copy = keys.bfloat16(), torch.empty_like(keys, dtype=torch.bfloat16)
    queue.copy(halves, copy)
    assert torch.equal(halves, copy)
    on_host = torch.zeros(4, dtype=torch.int32)
    queue.launch(add, 4, on_host, ONE)
    assert on_host.tolist() == [1] * 4
