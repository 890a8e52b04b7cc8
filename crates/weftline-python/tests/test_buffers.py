"""Dtypes, shapes, indices, and the commands that only move data."""

import itertools

import numpy as np
import pytest
from support import add, kernel, refused

import weftline as wl

PARTICLE = np.dtype([("mass", "f8"), ("id", "i4")], align=True)
PACKED = np.dtype([("tag", "u1"), ("value", "f4")])
LARGE = np.dtype([("row", "f8", 5), ("id", "i8")])
DTYPES = [*"?bBhHiIqQefdFD", "M8[s]", "S3", "U2", PARTICLE, PACKED, LARGE]


def values_of(dtype, size):
    if np.dtype(dtype).names:
        values = np.zeros(size, dtype)
        for index, name in enumerate(values.dtype.names):
            values[name].T[...] = np.arange(size) % 100 + index + 1
        return values
    return (np.arange(size) % 50 + 1).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_any_plain_dtype_is_uploaded_filled_and_copied(runtime, queue, dtype):
    data, x = values_of(dtype, 9000), runtime.zeros(9000, dtype)
    expected = data.copy()
    queue.upload(data, x)
    queue.fill(x[7:8000], data[3])
    queue.copy(x[7990:8010], x[7995:8015])
    expected[7:8000] = data[3]
    expected[7995:8015] = expected[7990:8010].copy()
    assert (x.dtype, x.nbytes) == (data.dtype, data.nbytes)
    np.testing.assert_array_equal(x.to_numpy(), expected)
    np.testing.assert_array_equal(runtime.buffer_from(data[::-2]).to_numpy(), data[::-2])


def test_a_kernel_takes_structs_in_a_buffer_and_by_value(runtime, queue):
    struct = "typedef struct { double mass; int id; } Particle;\n"
    body = "(G Particle* p, Particle by) { p[I].mass += by.mass; p[I].id -= by.id; }"
    opencl = f"{struct}#define G global\n#define I get_global_id(0)\nkernel void push{body}"
    cuda = (
        f'{struct}#define G\n#define I (blockIdx.x * blockDim.x + threadIdx.x)\nextern "C" __global__ void push{body}'
    )
    x = runtime.buffer_from([(1.0, 10), (2.0, 20), (3.0, 30)], PARTICLE)
    queue.launch(wl.Kernel("push", opencl=opencl, cuda=cuda), 2, x[1:].read_write(), np.array((0.5, 1), PARTICLE)[()])
    assert x.to_numpy().tolist() == [(1.0, 10), (2.5, 19), (3.5, 29)]


def test_an_index_picks_what_numpy_does_or_is_refused_for_its_gaps(runtime):
    data = np.arange(24).reshape(2, 3, 4)
    x = runtime.buffer_from(data)
    keys = [0, -1, slice(None), slice(1, None), slice(1, 2), slice(2, 1), slice(None, None, 2), slice(None, None, -1)]
    for length in (1, 2, 3):
        for key in itertools.product([*keys, ...], repeat=length):
            if key.count(...) > 1:
                continue
            if np.asarray(data[key]).flags.c_contiguous:
                np.testing.assert_array_equal(x[key].to_numpy(), np.asarray(data[key]), strict=True)
            else:
                with refused(wl.InvalidArgument, "contiguous"):
                    x[key]
    assert [row.shape for row in x] == [(3, 4)] * 2
    assert x.reshape(-1, 6)[1][2:].reshape((2, 2)).to_numpy().tolist() == [[8, 9], [10, 11]]


def test_shapes_may_be_empty_or_have_no_axes(runtime, queue):
    empty, lone = runtime.zeros((3, 0), np.int32), runtime.buffer_from(np.int32(4))
    queue.launch(add, 0, empty.read_write(), np.int32(1))
    queue.fill(empty, 1)
    queue.launch(add, 1, lone.read_write(), np.int32(1))
    assert (empty.to_numpy().shape, lone.to_numpy().shape, lone.to_numpy()) == ((3, 0), (), 5)
    assert runtime.zeros(2, (np.float32, 4)).shape == (2, 4)
    assert runtime.buffer_from(np.array([1, 2], ">i4")).to_numpy().tolist() == [1, 2]


def test_a_read_is_a_copy_that_can_be_written(runtime, queue):
    data = np.arange(3 << 20, dtype=np.int32)
    x = runtime.buffer_from(data)
    before, out = x.to_numpy(), np.empty_like(data)
    data[0] = before[1] = -1
    queue.launch(add, x.size, x.read_write(), np.int32(1))
    assert x.to_numpy(out=out) is out
    np.testing.assert_array_equal(out, np.arange(1, x.size + 1))
    np.testing.assert_array_equal(before[2:], data[2:])
    assert np.asarray(x[:2], float).tolist() == [1.0, 2.0]


def test_rows_are_copied_with_their_pitches(runtime, queue):
    for dtype in (np.int16, LARGE):
        data = values_of(dtype, 24).reshape(2, 3, 4)
        x, tile = runtime.buffer_from(data), runtime.zeros((2, 2, 3), dtype)
        queue.copy_pitched(x.reshape(-1)[5:], tile, 3, 2, source_pitch=4, slices=2, source_slice_pitch=12)
        np.testing.assert_array_equal(tile.to_numpy(), data[:, 1:, 1:])


def test_a_resized_buffer_starts_with_the_same_values(runtime):
    x = runtime.buffer_from([1, 2, 3])
    assert x.resized((2, 2)).to_numpy().tolist() == [[1, 2], [3, 0]]
    with refused(wl.InvalidArgument, "whole"):
        x[1:].resized(4)


def test_only_stale_bytes_move():
    runtime = wl.Runtime(zero_copy=False)
    queue, x = runtime.default_device.new_queue(), runtime.buffer_from(np.ones(1000, np.int32))
    queue.allocate(x)
    queue.prefetch(x[:500])
    queue.launch(kernel("set", "G int* a", "a[i] = 7;"), 100, x[900:].discard_write())
    assert x.to_numpy().sum() == 1600
    runtime.wait()
    assert runtime.stats() == wl.Stats(1, 2000, 400, 0, 1)


def test_bad_input_is_refused_by_name(runtime, queue):
    x = runtime.buffer_from(np.arange(6, dtype=np.int32).reshape(2, 3), name="grid")
    invalid = wl.InvalidArgument
    cases = [
        (lambda: runtime.zeros(-1), invalid, "negative"),
        (lambda: runtime.zeros(2.5), invalid, "2.5"),
        (lambda: runtime.zeros(2**70), invalid, "63 bits"),
        (lambda: runtime.zeros((2**40, 2**40)), invalid, "limit"),
        (lambda: runtime.zeros((1,) * 65), invalid, "65 axes"),
        (lambda: runtime.zeros(1, object), invalid, "Python objects"),
        (lambda: runtime.zeros(1, [("a", object)]), invalid, "Python objects"),
        (lambda: runtime.zeros(1, np.dtypes.StringDType()), invalid, "Python objects"),
        (lambda: runtime.zeros(1, "V0"), invalid, "size of 0"),
        (lambda: runtime.zeros(1, [("a", ">f4")]), invalid, "byte order"),
        (lambda: runtime.buffer_from([{}]), invalid, "Python objects"),
        (lambda: runtime.device("abacus"), wl.DeviceNotFound, "abacus"),
        (lambda: x[2], wl.OutOfBounds, "axis 0"),
        (lambda: x[0, 0, 0], wl.OutOfBounds, "too many"),
        (lambda: x[[0]], invalid, "list"),
        (lambda: x.reshape(4, -1), wl.LengthMismatch, "6 elements"),
        (lambda: x.to_numpy(out=np.empty((2, 3))), invalid, "float64"),
        (lambda: x.to_numpy(out=np.empty(6, np.int32)), wl.LengthMismatch, "[6]"),
        (lambda: x.to_numpy(out=np.empty((3, 2), np.int32).T), invalid, "contiguous"),
        (lambda: queue.fill(x.read(), 1), invalid, "declared `read`"),
        (lambda: queue.fill(x, 2**40), invalid, "int32"),
        (lambda: queue.fill(x, None), invalid, "None"),
        (lambda: queue.fill([1], 1), invalid, "list"),
        (lambda: queue.copy(x, x[0]), wl.LengthMismatch, "`grid`"),
        (lambda: queue.copy(x, runtime.zeros(6, np.uint32)), invalid, "uint32"),
        (lambda: queue.copy(x, wl.Runtime().zeros(6, np.int32)), invalid, "another runtime"),
        (lambda: queue.copy_pitched(x, x, 3, 2**62), wl.LengthMismatch, "`grid`"),
        (lambda: queue.upload(np.zeros(6), x), invalid, "float64"),
        (lambda: queue.upload([1, 2], x), wl.LengthMismatch, "2 elements"),
        (lambda: x.give_back(), invalid, "from_dlpack"),
    ]
    for call, kind, part in cases:
        with refused(kind, part):
            call()
    assert x.to_numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
