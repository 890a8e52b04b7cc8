"""Launches, their arguments, and what the runtime tells about them."""

import json
import pickle
import time

import numpy as np
import pytest
from support import add, kernel, refused, shift

import weftline as wl

NUMBERS = {
    "signed char": (np.int8, -128),
    "unsigned char": (np.uint8, 255),
    "short": (np.int16, -5),
    "unsigned short": (np.uint16, 65535),
    "int": (np.int32, -(2**31)),
    "unsigned int": (np.uint32, 2**32 - 1),
    "long": (np.int64, -(2**63)),
    "unsigned long": (np.uint64, 2**64 - 1),
    "float": (np.float32, 3),
    "double": (np.float64, 0.1),
}


def test_a_python_number_takes_the_type_of_its_parameter(runtime, queue):
    parameters = ", ".join(f"G {name}* out{n}, {name} value{n}" for n, name in enumerate(NUMBERS))
    store = kernel("store", parameters, "".join(f"out{n}[i] = value{n};" for n in range(len(NUMBERS))))
    outputs = [(runtime.zeros(1, dtype), value) for dtype, value in NUMBERS.values()]
    queue.launch(store, 1, *(argument for out, value in outputs for argument in (out.discard_write(), value)))
    assert [out.to_numpy().item() for out, _ in outputs] == [value for _, value in outputs]


def test_a_number_that_does_not_fit_its_parameter_is_refused(runtime, queue):
    x = runtime.zeros(1, np.int32)
    for value in (2**31, 1.5, 10**50):
        with refused(wl.InvalidArgument, "`add`", "argument 1", "int"):
            queue.launch(add, 1, x.read_write(), value)
    with refused(wl.InvalidArgument, "1e300"):
        queue.launch(kernel("single", "float a", ""), 1, 1e300)
    with refused(wl.InvalidArgument, "argument 0", "NumPy scalar"):
        queue.launch(kernel("vector", "float2 a", ""), 1, 1.0)
    with refused(wl.InvalidArgument, "NumPy scalar"):
        wl.Param(1.0)
    with refused(wl.InvalidArgument, "2 parameters", "3 arguments"):
        queue.launch(add, 1, x.read_write(), 1, 2)


def test_a_parameter_of_unknown_type_needs_a_numpy_scalar(runtime, queue):
    if queue.device.backend != "cuda":
        pytest.skip("PTX is CUDA's")
    ptx = ".version 7.0\n.target sm_50\n.address_size 64\n.visible .entry idle(.param .b32 a) { ret; }"
    idle = wl.Kernel("idle", ptx=ptx)
    with refused(wl.InvalidArgument, "not known", "NumPy scalar"):
        queue.launch(idle, 1, 1)
    queue.launch(idle, 1, np.int32(1)).wait()


def test_a_small_array_is_passed_by_value(runtime, queue):
    x, source = runtime.zeros(1, np.float32), np.array([1, 2, 3, 4], np.float32)
    value = wl.Value(source)
    source[:] = 0
    queue.launch(kernel("total", "G float* x, float4 v", "x[i] = v.x + v.y + v.z + v.w;"), 1, x.discard_write(), value)
    assert x.to_numpy() == 10


def test_groups_share_local_memory_in_two_dimensions(runtime, queue):
    opencl = """kernel void flip(global int* x, local int* tile, int offset) {
        int own = get_local_id(1) * 4 + get_local_id(0), i = get_global_id(1) * 4 + get_global_id(0);
        tile[own] = x[i]; barrier(CLK_LOCAL_MEM_FENCE); x[i] = tile[7 - own] + offset; }"""
    cuda = """extern "C" __global__ void flip(int* x, int offset) { extern __shared__ int tile[];
        int own = threadIdx.y * 4 + threadIdx.x, i = blockIdx.y * 8 + own;
        tile[own] = x[i]; __syncthreads(); x[i] = tile[7 - own] + offset; }"""
    x, flip = runtime.buffer_from(np.arange(16), np.int32), wl.Kernel("flip", opencl=opencl, cuda=cuda)
    queue.launch(flip, wl.Grid((4, 4), (4, 2)), x.read_write(), wl.Local((2, 4), np.int32), 100)
    np.testing.assert_array_equal(x.to_numpy().reshape(2, 8), np.arange(100, 116).reshape(2, 8)[:, ::-1])


def test_a_grid_can_be_rounded_up_and_options_reach_the_compiler(runtime, queue):
    options = {"opencl_options": ["-DN=5"], "cuda_options": ["-DN=5"]}
    count = pickle.loads(pickle.dumps(kernel("count", "G int* a", "if (i < N) a[i] = i;", **options)))
    x = runtime.zeros(5, np.int32)
    with refused(wl.InvalidGroupSize):
        queue.launch(count, wl.Grid(5, 4), x.discard_write())
    queue.launch(count, wl.Grid(5, 4, round_up=True), x.discard_write())
    assert x.to_numpy().tolist() == [0, 1, 2, 3, 4]


def test_the_host_variant_runs_on_the_host_device(runtime, queue):
    def on_host(items, a, n):
        a[: items[0]] += 10 * n

    both, x = kernel("add", "G int* a, int n", "a[i] += n;", host=on_host), runtime.zeros(3, np.int32)
    queue.launch(both, 3, x.read_write(), np.int32(1))
    queue.on(runtime.device("host")).launch(both, 2, x.read_write(), 2)
    queue.on(runtime.device("host")).launch(both, 0, x.read_write(), None)
    assert x.to_numpy().tolist() == [21, 21, 1]
    with refused(wl.Unsupported, "`add`"):
        runtime.device("host").new_queue().launch(add, 3, x.read_write(), 1)


def test_a_bad_launch_is_refused_by_name(runtime, queue):
    x, one = runtime.zeros(4, np.int32, name="counts"), np.int32(1)
    invalid = wl.InvalidArgument
    cases = [
        (lambda: queue.launch(add, 4, x, one), invalid, "x.read()"),
        (lambda: queue.launch(add, 4, x.read_write(), "1"), invalid, "argument 1 is a str"),
        (lambda: queue.launch(add, 4, x.read_write(), np.int64(1)), invalid, "i64"),
        (lambda: queue.launch(add, 4, x.read_write(), np.float32(1)), invalid, "f32"),
        (lambda: queue.launch(add, 4, runtime.zeros(4).read_write(), one), invalid, "argument 0 is of f64"),
        (lambda: queue.launch(add, 4, 0, one), invalid, "takes memory"),
        (lambda: queue.launch(add, -4, x.read_write(), one), invalid, "negative"),
        (lambda: queue.launch(add, (1, 1, 1, 1), x.read_write(), one), invalid, "not 4"),
        (lambda: queue.launch(add, 4, x.read_write(), wl.Local(2**40, "i4")), invalid, "work-group memory"),
        (lambda: queue.launch(shift, 2, x[:2].read(), x[1:].read_write(), one), wl.Aliased, "0..2 and 1..4"),
        (lambda: kernel("broken", "", "no such thing;").build(queue.device), wl.Build, "`broken`"),
    ]
    for call, kind, part in cases:
        with refused(kind, part):
            call()
    assert not x.to_numpy().any()


def test_a_kernel_tells_its_parameters(queue):
    parameters = shift.parameters(queue.device)
    assert [parameter.kind for parameter in parameters] == ["const_range", "range", "value"]
    assert (parameters[2].type_name, parameters[2].size) == ("int", 4)


def test_limits_are_those_that_a_launch_is_held_to(runtime, queue):
    most = add.limits(queue.device).max_group_items
    assert 1 <= most <= queue.device.limits.max_group_items
    x = runtime.zeros(most + 1, np.int32)
    queue.launch(add, wl.Grid(most, most), x.read_write(), 1)
    with refused(wl.InvalidGroupSize):
        queue.launch(add, wl.Grid(most + 1, most + 1), x.read_write(), 1)
    assert x.to_numpy().sum() == most


def test_opencl_has_grid_offsets_and_cuda_has_variables_and_cooperative_launches(runtime, queue):
    x = runtime.zeros(4, np.int32)
    if queue.device.backend == "opencl":
        queue.launch(add, wl.Grid(2, offset=1), x.read_write(), 5)
        with refused(wl.Unsupported):
            queue.launch(add, wl.Grid(2, cooperative=True), x.read_write(), 5)
        with refused(wl.Unsupported):
            queue.write_variable(add, "table", x)
    else:
        source = """__device__ int table[4];
            template <bool B> __global__ void bump(bool is_on) { if (B && is_on) table[threadIdx.x] *= 5; }"""
        bump = wl.Kernel("bump<true>", cuda=source)
        assert bump.max_cooperative_groups(queue.device, 4) >= queue.device.compute_units
        queue.write_variable(bump, "table", np.ones(2, np.int32), at=1)
        queue.launch(bump, wl.Grid(4, 4, cooperative=True), True)
        queue.read_variable(bump, "table", x)
    assert x.to_numpy().tolist() == [0, 5, 5, 0]


def test_the_checker_catches_a_write_outside_the_range():
    runtime = wl.Runtime(check=True)
    x = runtime.zeros(8, np.int32, name="x")
    stray = kernel("stray", "G int* a", "a[i] = 1;")
    event = runtime.default_device.new_queue().launch(stray, 5, x[:4].read_write())
    with pytest.raises(wl.TaskFailed, match=r"index 4 of argument 0.*test_kernels\.py:\d+"):
        event.wait()


def test_a_trace_names_the_python_line(tmp_path):
    def save(_):
        pass

    runtime = wl.Runtime(trace=tmp_path / "run.json")
    queue, x, path = runtime.default_device.new_queue(), runtime.zeros(4, np.int32), runtime.trace_path
    queue.launch(add, 4, x.read_write(), np.int32(1))
    queue.host_task(save, x.read())
    del runtime, queue
    events = {event["name"]: event.get("args") for event in json.loads(path.read_text())}
    first = save.__code__.co_firstlineno
    assert (events["add"]["file"], events["add"]["line"], events["save"]["line"]) == (__file__, first + 5, first + 6)


def test_times_are_on_the_clock_of_perf_counter():
    runtime = wl.Runtime(profile=True)
    queue, inside = runtime.default_device.new_queue(), []
    start, end = queue.host_task(lambda: inside.append(time.perf_counter())).times()
    assert start <= end
    assert start == pytest.approx(inside[0], abs=10)
    assert queue.barrier().times() is None


def test_devices_describe_themselves(runtime):
    assert runtime.devices[0].backend == "host"
    assert {runtime.device(device.selector) for device in runtime.devices} == set(runtime.devices)
    assert runtime.default_device.new_queue().device == runtime.default_device != wl.Runtime().default_device
    assert {device.backend for device in runtime.devices} ^ set(runtime.missing_backends) == {"host", "cuda", "opencl"}
    assert wl.Runtime(default_device="host", kernel_cache=False).default_device.shares_host_memory
