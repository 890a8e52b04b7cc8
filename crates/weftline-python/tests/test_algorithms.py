"""That each algorithm gets the right types and ranges. The Rust library tests the algorithms themselves."""

import numpy as np
import pytest
from support import refused

import weftline as wl
from weftline import algorithms


@pytest.fixture(params=["default", "host"])
def runtime(request):
    return wl.Runtime(default_device="host") if request.param == "host" else wl.Runtime()


@pytest.mark.parametrize("dtype", "bBhHiIqQfd")
def test_every_number_type_is_sorted_in_its_own_order(dtype):
    runtime, data = wl.Runtime(default_device="host"), np.array([3, -1, 100, -7, 0]).astype(dtype)
    x = runtime.buffer_from(data)
    algorithms.sort(runtime.default_device.new_queue(), x)
    np.testing.assert_array_equal(x.to_numpy(), np.sort(data))


def test_scans_can_be_recorded(runtime, queue):
    x, y, z = runtime.buffer_from([1, 2, 3], np.int32), runtime.zeros(3, np.int32), runtime.zeros(3, np.int32)
    graph = queue.record(lambda q: (algorithms.inclusive_scan(q, x, y), algorithms.exclusive_scan(q, y.read(), z)))
    graph.replay()
    assert (y.to_numpy().tolist(), z.to_numpy().tolist()) == ([1, 3, 6], [0, 1, 4])


def test_parts_of_buffers_are_reduced_and_sorted(runtime, queue):
    x = runtime.buffer_from([[99, 99, 99], [4, -2, 7], [7, 1, 0]], np.int32)
    results, positions = runtime.zeros(5, np.int32), runtime.zeros(2, np.int64)
    for index, reduce in enumerate([algorithms.sum, algorithms.minimum, algorithms.maximum]):
        reduce(queue, x[1:], results[index])
    algorithms.minimum_with_position(queue, x[1:], results[3], positions[0])
    algorithms.maximum_with_position(queue, x[1:], results[4], positions[1])
    algorithms.sort(queue, x[1])
    assert (results.to_numpy().tolist(), positions.to_numpy().tolist()) == ([17, -2, 7, -2, 7], [1, 2])
    assert x[1:].to_numpy().tolist() == [[-2, 4, 7], [7, 1, 0]]


def test_values_move_with_their_keys(queue):
    keys, values = np.array([2, 1, 2, 0], np.int32), np.array([1j, 2j, 3j, 4j])
    algorithms.sort_by_key(queue, keys, values)
    assert (keys.tolist(), values.tolist()) == ([0, 1, 2, 2], [4j, 2j, 1j, 3j])


def test_a_histograms_range_includes_its_end_only_for_floats(runtime, queue):
    data, bins = np.array([0, 0.3, 0.5, 1, 1.5, np.nan], np.float32), runtime.zeros(4, np.int32)
    algorithms.histogram(queue, data, bins, range=(0, 1))
    np.testing.assert_array_equal(bins.to_numpy(), np.histogram(data, 4, (0, 1))[0])
    for ends, counts in [(None, [2, 1, 0, 1]), ((0, 256), [2, 1, 0, 1]), ((60, 64), [0, 0, 0, 1])]:
        algorithms.histogram(queue, np.array([0, 63, 64, 255], np.uint8), bins, ends)
        assert bins.to_numpy().tolist() == counts


def test_compaction_takes_a_mask(runtime, queue):
    data, target, count = np.arange(5.0), runtime.zeros(5), runtime.zeros((), np.int64)
    algorithms.compact(queue, data, data % 2 == 1, target, count)
    assert target[: int(count.to_numpy())].to_numpy().tolist() == [1, 3]


def test_the_wrong_data_is_refused_by_name(runtime, queue):
    x = runtime.zeros(4, np.int32)
    invalid = wl.InvalidArgument
    cases = [
        (lambda: algorithms.sort(queue, runtime.zeros(4, np.float16)), invalid, "float16"),
        (lambda: algorithms.sort(queue, x.read()), invalid, "`keys` is written"),
        (lambda: algorithms.sort_by_key(queue, x, runtime.zeros(4, "S3")), invalid, "`values`"),
        (lambda: algorithms.inclusive_scan(queue, x, runtime.zeros(4)), invalid, "float64"),
        (lambda: algorithms.inclusive_scan(queue, x, runtime.zeros(3, np.int32)), wl.LengthMismatch, "3"),
        (lambda: algorithms.inclusive_scan(queue, x, x), wl.Aliased, "overlap"),
        (lambda: algorithms.histogram(queue, x, runtime.zeros(4, np.uint8)), invalid, "`bins`"),
    ]
    for call, kind, part in cases:
        with refused(kind, part):
            call()
