"""Arrays that are borrowed from other libraries, and buffers that are lent to them, in host memory."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import add, refused, shift

import weftline as wl

ONE = np.int32(1)


class Foreign:
    """An array that is known only through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Old(Foreign):
    """One from before DLPack 1.0."""

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign, Old])
def test_an_array_is_an_argument_and_has_its_result_when_the_call_returns(queue, wrap):
    a, b = np.arange(4, dtype=np.int32), np.zeros((2, 2), np.int32)
    for step in range(3):
        a += 10
        queue.launch(shift, 4, wl.read(wrap(a)), wl.discard_write(wrap(b)), ONE)
        queue.launch(add, 2, wrap(b[1]), ONE)
        assert (b - 10 * step).tolist() == [[11, 12], [14, 15]]


def test_threads_share_an_array_that_they_read(queue):
    shared = np.arange(64, dtype=np.int32)

    def work(n):
        own = np.zeros(64, np.int32)
        queue.launch(shift, 64, wl.read(shared), own, np.int32(n))
        return (own == shared + n).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(work, range(200)))


def test_a_borrowed_array_is_lent_on_with_no_copy(runtime, queue, host):
    a = np.arange(6, dtype=np.int32).reshape(2, 3)
    with runtime.from_dlpack(Foreign(a)) as x:
        queue.launch(add, 3, x[1].read_write(), ONE)
        with host.lend(x[1].read()) as loan:
            lent = np.from_dlpack(loan)
            assert (lent.ctypes.data, lent.tolist(), lent.flags.writeable) == (a[1].ctypes.data, [4, 5, 6], False)
        queue.fill(x[0], 9)
    assert a.tolist() == [[9, 9, 9], [4, 5, 6]]
    with refused(wl.InvalidArgument, "given back"):
        x.to_numpy()


def test_overlapping_arrays_are_one_buffer_or_are_refused(runtime, queue):
    a = np.zeros(8, np.int32)
    with runtime.from_dlpack(a[:6]) as whole:
        with runtime.from_dlpack(a[2:4]) as part:
            queue.fill(part, 1)
            with refused(wl.Aliased, "0..6 and 2..4"):
                queue.launch(shift, 2, whole.read(), part.read_write(), ONE)
        assert whole.to_numpy().tolist() == [0, 0, 1, 1, 0, 0]
        for other in (a, a[5:], a[:2].view(np.float32)):
            with refused(wl.Aliased, "overlaps"):
                runtime.from_dlpack(other)
        with refused(wl.Aliased, "one runtime"):
            wl.Runtime().from_dlpack(a[:2])
        queue.fill(a[6:], 2)
    queue.launch(add, 8, a, ONE)
    assert a.tolist() == [1, 1, 2, 2, 1, 1, 3, 3]


def test_a_graph_on_a_borrowed_array_replays_whenever_that_is_borrowed(runtime, queue):
    a = np.zeros(2, np.int32)
    with runtime.from_dlpack(a) as x:
        graph = queue.record(lambda queue: queue.launch(add, 2, x.read_write(), ONE))
        graph.replay()
    a *= 10
    with refused(wl.OnLoan):
        graph.replay()
    with runtime.from_dlpack(a):
        graph.replay()
    assert a.tolist() == [11, 11]


def test_a_borrowed_array_lives_until_its_work_is_done_and_no_longer(runtime, queue):
    a = np.zeros(1 << 20, np.int32)
    gone, x = weakref.ref(a), runtime.from_dlpack(Foreign(a))
    del a
    gc.collect()
    queue.launch(add, x.size, x.read_write(), ONE)
    assert gone() is not None
    assert x.to_numpy().all()
    del x
    runtime.wait()
    while gone() is not None:
        runtime.wait()


def test_an_array_that_is_not_given_back_is_when_its_buffer_goes(runtime, queue):
    a = np.zeros(2, [("tag", "u1"), ("value", "i4")])
    queue.fill(runtime.from_dlpack(a)[1:], (1, 2))
    assert a.tolist() == [(0, 0), (1, 2)]


def test_a_failure_is_raised_when_the_array_is_given_back_and_does_not_last(runtime, queue):
    a = np.ones(2, np.int32)
    x = runtime.from_dlpack(a)
    queue.host_task(lambda _: 1 / 0, x.read_write())
    with pytest.raises(wl.TaskFailed):
        x.give_back()
    queue.launch(add, 2, a, ONE)
    assert a.tolist() == [2, 2]


def test_an_array_that_cannot_be_shared_is_refused(runtime, queue):
    class Elsewhere(Foreign):
        def __dlpack_device__(self):
            return (10, 0)

    class Broken(Foreign):
        def __dlpack__(self, **_):
            return None

    a, fixed = np.zeros((4, 4), np.int32), np.frombuffer(bytes(17), np.int32, 4)
    invalid = wl.InvalidArgument
    cases = [
        (lambda: runtime.from_dlpack(a.T), invalid, "contiguous"),
        (lambda: runtime.from_dlpack(Foreign(a[:, 1])), invalid, "contiguous"),
        (lambda: runtime.from_dlpack(np.frombuffer(bytes(17), np.int32, 4, 1)), invalid, "aligned"),
        (lambda: runtime.from_dlpack(np.array([None])), invalid, "Python objects"),
        (lambda: runtime.from_dlpack([1]), invalid, "list"),
        (lambda: runtime.from_dlpack(Elsewhere(a)), wl.Unsupported, "type 10"),
        (lambda: runtime.from_dlpack(Broken(a)), invalid, "capsule"),
        (lambda: queue.fill(fixed, 1), invalid, "read-only"),
        (lambda: queue.fill(Foreign(fixed), 1), invalid, "read-only"),
        (lambda: wl.read(3), invalid, "int"),
    ]
    for call, kind, part in cases:
        with refused(kind, part):
            call()
    queue.launch(shift, 4, fixed, a[0], ONE)
    queue.launch(add, 0, a[:0], ONE)
    assert a.sum() == 4


def test_a_use_that_conflicts_with_a_loan_is_refused_until_it_ends(runtime, queue, host):
    x = runtime.zeros((2, 2), np.int32, name="x")
    queue.launch(add, 4, x.read_write(), ONE)
    with host.lend(x[0].read_write()) as loan:
        np.from_dlpack(loan)[:] += 10
        with refused(wl.OnLoan, "0..2", "`x`", "test_exchange.py"):
            x.to_numpy()
        queue.launch(add, 2, x[1].read_write(), ONE)
    assert x.to_numpy().tolist() == [[11, 11], [2, 2]]
    loan.end()
    with refused(wl.InvalidArgument, "ended"):
        np.asarray(loan)
    with refused(wl.InvalidArgument, "declared buffer"):
        host.lend(x)


def test_a_loan_that_is_never_ended_lasts_as_long_as_its_arrays(runtime, host):
    x = runtime.zeros(2, [("a", "f4"), ("b", "u1")])
    lent = np.asarray(host.lend(x.read_write()))
    lent["b"] = 3
    with refused(wl.OnLoan):
        x.to_numpy()
    del lent
    assert x.to_numpy()["b"].tolist() == [3, 3]


@pytest.mark.parametrize("consume", [np.from_dlpack, np.asarray, lambda loan: np.from_dlpack(Old(loan))])
def test_an_exported_array_outlives_everything(consume):
    runtime = wl.Runtime()
    with runtime.device("host").new_queue().lend(runtime.buffer_from(np.full(1 << 22, 7)).read_write()) as loan:
        lent = consume(loan)
        loan.__dlpack__()
    runtime.buffer_from(np.full(1 << 22, 9))
    del runtime, loan
    gc.collect()
    assert (lent == 7).all()


def test_what_dlpack_cannot_say_is_a_buffer_error(runtime, host):
    x = runtime.buffer_from([1, 2])
    with host.lend(x.read()) as loan, host.lend(runtime.zeros(1, "S2").read()) as strings:
        for export in (loan.__dlpack__, lambda: np.from_dlpack(strings), lambda: loan.__dlpack__(dl_device=(2, 0))):
            with pytest.raises(BufferError):
                export()
    with pytest.raises(BufferError, match="lend"):
        np.from_dlpack(x)
    assert np.from_dlpack(x, copy=True).tolist() == [1, 2]
