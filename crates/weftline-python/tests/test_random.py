"""Random programs of tasks, loans and reads, on a buffer of our own and a borrowed one, against a sequential model."""

import os
import random

import numpy as np
import pytest
from support import add

import weftline as wl

PROGRAMS = int(os.environ.get("WEFTLINE_TEST_PROGRAMS", "5"))


def run_program(runtime, rng):
    size = rng.choice([16, 40_000])
    queues = [device.new_queue() for device in runtime.devices if device.backend != "host"]
    host, array = runtime.device("host").new_queue(), np.zeros(size, np.int32)
    buffers, models = [runtime.zeros(size, np.int32), runtime.from_dlpack(array)], np.zeros((2, size), np.int32)
    loans, reads = [], []

    for step in range(80):
        which, (start, end) = rng.randrange(2), sorted(rng.sample(range(0, size + 1, size // 8), 2))
        x, model, queue = buffers[which][start:end], models[which][start:end], rng.choice(queues)
        action = rng.choice(["launch", "host task", "upload", "read", "lend to read", "lend to write", "end", "end"])
        if action == "end":
            if loans:
                _, _, _, wrote, loan, lent, model = loans.pop(rng.randrange(len(loans)))
                np.testing.assert_array_equal(lent, model)
                if wrote:
                    lent += step
                    model += step
                loan.end()
            continue

        writes = action not in ("read", "lend to read")
        conflicts = any(w == which and a < end and start < b and (writes or wrote) for w, a, b, wrote, *_ in loans)
        try:
            if action == "launch":
                queue.launch(add, x.size, x.read_write(), step)
                model += step
            elif action == "host task":
                queue.host_task(lambda x: np.negative(x, out=x), x.read_write())
                model *= -1
            elif action == "upload":
                queue.upload(np.full(x.size, step, np.int32), x)
                model[:] = step
            elif action == "read":
                read = x.to_numpy_async()
                if conflicts:
                    read.wait()
                reads.append((read, model.copy()))
            else:
                loan = host.lend(x.read_write() if writes else x.read())
                loans.append((which, start, end, writes, loan, np.from_dlpack(loan), model))
        except wl.OnLoan:
            assert conflicts
        else:
            assert not conflicts

    for *_, loan, _, _ in loans:
        loan.end()
    buffers[1].give_back()
    np.testing.assert_array_equal([buffers[0].to_numpy(), array], models)
    for read, expected in reads:
        np.testing.assert_array_equal(read.wait(), expected)


@pytest.mark.parametrize("settings", [{}, {"zero_copy": False}, {"zero_copy": False, "device_memory_limit": 200_000}])
def test_random_programs_give_sequential_results(settings):
    runtime = wl.Runtime(**settings)
    for seed in range(PROGRAMS):
        print("seed", seed)
        run_program(runtime, random.Random(seed))
