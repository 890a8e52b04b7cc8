"""Host tasks, order, groups, graphs, failures, threads and asyncio."""

import asyncio
import gc
import pickle
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import PATIENCE, add, refused, shift

import weftline as wl

ONE = np.int32(1)


def test_a_host_task_gets_each_kind_of_argument(runtime, queue):
    x, y, seen = runtime.buffer_from([[1, 2], [3, 4]]), runtime.zeros(2), []
    others = wl.Param(np.int8(3)), wl.Local(2, None), "text", 1.5
    queue.host_task(lambda *args: seen.extend(args), x[1].read(), y.read_write(), *others).wait()
    assert [np.asarray(arg).tolist() for arg in seen] == [[3, 4], [0, 0], 3, [0, 0], "text", 1.5]
    assert (seen[0].flags.writeable, seen[1].flags.writeable, type(seen[2])) == (False, True, np.int8)


def test_an_array_that_a_task_keeps_has_its_values_and_changes_nothing():
    runtime, kept = wl.Runtime(), []
    queue, x = runtime.default_device.new_queue(), runtime.buffer_from(np.full(1 << 21, 7, np.int32))
    queue.host_task(lambda x: kept.append(x[1:]), x.read())
    queue.host_task(kept.append, x.read_write()).wait()
    kept[1][:] = 0
    queue.launch(add, x.size, x.read_write(), ONE)
    assert (x.to_numpy() == 8).all()
    del runtime, queue, x
    gc.collect()
    assert (kept[0] == 7).all()


def test_a_failure_names_the_task_reaches_its_readers_and_is_healed(runtime, queue):
    def explode(_):
        raise KeyError("lost")

    x, y = runtime.zeros(2, np.int32), runtime.zeros(2, np.int32)
    queue.host_task(explode, x.read_write())
    skipped = queue.launch(shift, 2, x.read(), y.discard_write(), ONE)
    for wait in (skipped.wait, y.to_numpy, runtime.wait):
        with pytest.raises(wl.TaskFailed, match=r"`explode`.*KeyError: 'lost'.*test_tasks\.py:\d+") as failure:
            wait()
        assert failure.value.__cause__.__traceback__.tb_frame.f_code is explode.__code__
    queue.fill(y, 5)
    queue.wait()
    assert y.to_numpy().tolist() == [5, 5]


def test_a_task_that_misbehaves_only_fails(runtime, queue):
    async def coroutine(_):
        pass

    def stop(_):
        raise SystemExit

    x = runtime.zeros(4)
    cases = [
        (lambda a: a.resize(1, refcheck=False), ValueError),
        (coroutine, ValueError),
        (stop, SystemExit),
        (lambda _: x.to_numpy(), wl.WaitInsideTask),
        (lambda _: queue.wait(), wl.WaitInsideTask),
        (lambda a: queue.fill(a, 1), wl.WaitInsideTask),
        (lambda: None, TypeError),
    ]
    for function, cause in cases:
        with pytest.raises(wl.TaskFailed) as failure:
            queue.host_task(function, x.discard_write()).wait()
        assert isinstance(failure.value.__cause__, cause)
    with refused(wl.InvalidArgument, "function"):
        queue.host_task(x.read())


def test_a_task_submits_more_and_its_function_is_released(runtime, queue):
    x = runtime.zeros(1, np.int32)

    def submit():
        queue.launch(add, 1, x.read_write(), ONE)

    gone = weakref.ref(submit)
    queue.host_task(submit).wait()
    del submit
    assert x.to_numpy() == 1
    while gone():
        runtime.wait()


def test_only_conflicts_and_barriers_order_tasks(runtime, queue, hold):
    x, y, other = runtime.zeros(1, np.int32), runtime.zeros(1, np.int32), queue.device.new_queue()
    gate = hold(queue)
    held = queue.fill(x, 1)
    other.fill(y, 2).wait()
    behind = other.barrier(held)
    assert not held.is_done()
    assert not behind.is_done()
    gate.set()
    behind.wait()
    assert held.is_done()


def test_a_snapshot_task_holds_no_writer_back(runtime, queue):
    x, gate, seen = runtime.buffer_from([1, 2]), threading.Event(), []
    queue.snapshot_task(lambda x: (gate.wait(PATIENCE), seen.extend(x)), x.read())
    queue.host_task(lambda x: x.fill(9), x.read_write()).wait()
    assert seen == []
    gate.set()
    queue.wait()
    assert seen == [1, 2]


def test_work_that_has_not_started_can_be_cancelled(runtime, queue, hold):
    x, gate = runtime.zeros(1), hold(queue)
    assert queue.fill(x, 1).cancel()
    gate.set()
    with pytest.raises(wl.Cancelled):
        x.to_numpy()
    queue.wait()
    assert queue.cancel() == 0


def test_a_group_runs_whole_or_not_at_all(runtime, queue):
    x = runtime.zeros(1, np.int32)

    def twice(queue):
        queue.launch(add, 1, x.read_write(), ONE)
        queue.group(lambda queue: queue.launch(add, 1, x.read_write(), ONE))

    with pytest.raises(ZeroDivisionError):
        queue.group(lambda queue: (twice(queue), 1 / 0))
    queue.group(twice).wait()
    assert x.to_numpy() == 2


def test_a_graph_replays_host_tasks_params_and_bindings(runtime, queue):
    x, y, n, seen = runtime.zeros(2, np.int32, name="x"), runtime.zeros(2, np.int32), wl.Param(1, np.int32), []

    @queue.record
    def step(queue):
        queue.launch(shift, 2, x.read(), y.discard_write(), n)
        queue.host_task(lambda y, n: seen.append((y[0], n)), y.read(), n)

    step.replay()
    n.set(10)
    step.rebind(x, y)
    step.rebind(y, x)
    step.replay().wait()
    assert seen == [(1, 1), (11, 10)]
    assert "n0 -> n1" in step.to_dot()
    with refused(wl.InvalidArgument, "whole buffers"):
        step.rebind(x, runtime.zeros(3, np.int32)[1:])
    with refused(wl.InvalidArgument, "float64"):
        step.rebind(x, runtime.zeros(2))
    with refused(wl.InvalidArgument, "int32"):
        n.set([1, 2])


def test_a_recording_refuses_what_would_happen_now(runtime, queue):
    x, escaped = runtime.zeros(1), []
    bodies = [lambda _: x.to_numpy(), lambda _: queue.fill(x, 1), lambda q: q.wait(), lambda q: q.fill(np.ones(1), 0)]
    for body in bodies:
        with refused(wl.InvalidArgument, "`record`"):
            queue.record(body)
    queue.record(escaped.append)
    with refused(wl.InvalidArgument, "ended"):
        escaped[0].fill(x, 1)


def test_threads_and_back_pressure_need_no_gil():
    runtime = wl.Runtime(max_unfinished_tasks=8)
    x = runtime.zeros(1, np.int32)

    def work(_):
        queue = runtime.default_device.new_queue()
        for _ in range(100):
            queue.launch(add, 1, x.read_write(), ONE)
            queue.host_task(lambda x: np.add(x, 1, out=x), x.read_write())
        return x.to_numpy().item()

    with ThreadPoolExecutor(4) as threads:
        assert max(threads.map(work, range(4))) == 800


def test_events_and_reads_are_awaited_without_blocking_the_loop(runtime, queue, hold):
    async def main():
        x, gate = runtime.zeros(2, np.int32), hold(queue)
        event, read = queue.fill(x, 3), x.to_numpy_async()
        queue.fill(x, 4)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(event, 0.01)
        asyncio.get_running_loop().call_soon(gate.set)
        results = await asyncio.gather(event, read, asyncio.wait_for(read, PATIENCE), queue.wait_async())
        assert (results[1].tolist(), results[2].tolist()) == ([3, 3], [3, 3])

        failing = queue.host_task(lambda _: 1 / 0, x.read_write())
        for awaitable in (failing, x.to_numpy_async(), runtime.wait_async()):
            with pytest.raises(wl.TaskFailed):
                await awaitable

    asyncio.run(main())


def test_a_failure_that_nobody_asked_for_is_logged(caplog):
    wl.Runtime().default_device.new_queue().host_task(lambda: 1 / 0, name="unseen")
    assert re.search("`unseen`.*ZeroDivisionError", caplog.text)


def test_each_kind_of_error_is_a_class_that_pickles():
    source = Path(__file__).parents[2] / "weftline/src/error.rs"
    if not source.exists():
        pytest.skip("the Rust source is not here")
    kinds = re.findall(r"^    (\w+),$", source.read_text().split("pub enum ErrorKind {")[1].split("\n}")[0], re.M)
    assert set(kinds) == {kind.__name__ for kind in wl.Error.__subclasses__()}
    for kind in kinds:
        assert type(pickle.loads(pickle.dumps(getattr(wl, kind)("text")))) is getattr(wl, kind)
