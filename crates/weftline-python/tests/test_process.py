"""Ctrl-C, exit, and other processes."""

import json
import os
import signal

import pytest
from support import finish, run_script, start_script

posix = pytest.mark.skipif(os.name != "posix", reason="it needs fork, or signals")


SLOW_EXIT = """
        # Gives other threads time to want the GIL once Python has begun to end those that do.
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        sys.modules["slow"] = Slow()
        def run_for_ever(*_):
            print("running")
            while True:
                time.sleep(0.001)
"""


@posix
def test_every_wait_answers_ctrl_c():
    # A wait that kept the GIL would keep the other thread from sending the signal.
    status, output, errors = run_script("""
        import signal
        runtime = wl.Runtime(max_unfinished_tasks=50)
        queue, host = runtime.default_device.new_queue(), runtime.device("host").new_queue()
        x, gate = runtime.zeros(1, np.int32), threading.Event()
        event = queue.host_task(lambda x: gate.wait(), x.read_write())
        def lend():
            with host.lend(x.read()) as loan:
                np.from_dlpack(loan)
        def flood():
            while True:
                queue.launch(add, 1, x.read_write(), np.int32(1))
        def drop():
            wl.Runtime().default_device.new_queue().host_task(gate.wait)
            gate.wait()
        borrow = lambda: queue.copy(x, np.zeros(1, np.int32))
        add.build(queue.device)
        waits = event.wait, x.to_numpy, x.to_numpy_async().wait, queue.wait, runtime.wait
        for wait in *waits, lend, borrow, drop, flood:
            try:
                threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
                wait()
            except KeyboardInterrupt:
                print("stopped")
        gate.set()
        print(x.to_numpy()[0] > 0)
    """)
    assert (status, output, errors) == (0, "stopped\n" * 9 + "True\n", "")


@posix
def test_ctrl_c_ends_a_program_whose_task_never_does():
    process = start_script(f"""{SLOW_EXIT}
        queue.host_task(run_for_ever)
        queue.wait()
    """)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    status, _, errors = finish(process)
    assert (status, errors.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")


def test_exit_finishes_pending_work_and_the_trace(tmp_path):
    status, output, errors = run_script(f"""
        runtime = wl.Runtime(trace={str(tmp_path / "run.json")!r})
        queue, x = runtime.default_device.new_queue(), runtime.zeros(1, np.int32)
        queue.host_task(lambda x: threading.main_thread().join(), x.read_write())
        for _ in range(100):
            queue.launch(add, 1, x.read_write(), np.int32(1))
        queue.host_task(lambda _: queue.host_task(print, x.read()), x.read())
        borrowed = runtime.from_dlpack(np.ones(3))
        lent = np.from_dlpack(runtime.device("host").new_queue().lend(runtime.zeros(3).read()))
        sys.exit(3)
    """)
    assert (status, output, errors) == (3, "[100]\n", "")
    events = json.loads((tmp_path / "run.json").read_text())
    assert "print" in {event["name"] for event in events}


def test_exit_is_clean_while_daemon_threads_submit_and_wait():
    status, _, errors = run_script(f"""{SLOW_EXIT}
        threading.Thread(target=queue.record, args=[run_for_ever], daemon=True).start()
        x, busy = runtime.zeros(1 << 10, np.int32), threading.Barrier(4)
        def work():
            for step in range(10**9):
                queue.launch(add, 1, x.read_write(), np.int32(1))
                queue.host_task(lambda x: None, x.read())
                x.to_numpy()
                if step == 10:
                    busy.wait()
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        busy.wait()
    """)
    assert (status, errors) == (0, "")


@posix
def test_a_forked_process_is_told_to_spawn_and_leaves_cleanly():
    status, output, errors = run_script("""
        import builtins, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        x, is_held, gate = runtime.zeros(1, np.int32), threading.Event(), threading.Event()
        def hold(*_):
            is_held.set()
            gate.wait()
        # If the worker has anything to look up for the first time, the fork comes in the middle of that.
        def held_import(*arguments, plain=builtins.__import__):
            if threading.get_ident() != threading.main_thread().ident:
                hold()
            return plain(*arguments)
        builtins.__import__ = held_import
        queue.launch(add, 1, x.read_write(), np.int32(1)).wait()
        queue.host_task(hold, x.read_write())
        queue.launch(add, 1, x.read_write(), np.int32(1))
        is_held.wait()
        if os.fork() == 0:
            for call in x.to_numpy, wl.Runtime, queue.wait:
                try:
                    call()
                except wl.Unsupported as error:
                    print("spawn" in str(error))
            del x, queue, runtime, call
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        gate.set()
        print(x.to_numpy())
    """)
    assert (status, output, errors) == (0, "True\nTrue\nTrue\n7\n[2]\n", "")


def test_spawned_processes_take_kernels_and_return_errors(tmp_path):
    (tmp_path / "worker.py").write_text(
        "import numpy as np, weftline as wl\n"
        "def run(kernel, n):\n"
        "    runtime = wl.Runtime()\n"
        "    x = runtime.zeros(1, np.int32)\n"
        "    runtime.default_device.new_queue().launch(kernel, 1, x.read_write(), n)\n"
        "    return x.to_numpy().item()\n"
    )
    status, output, errors = run_script(f"""
        import multiprocessing
        sys.path.append({str(tmp_path)!r})
        from worker import run
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(run, (add, np.int32(5))))
            try:
                pool.apply(run, (add, "five"))
            except wl.InvalidArgument as error:
                print("worker.py:5" in str(error))
    """)
    assert (status, output, errors) == (0, "5\nTrue\n", "")
