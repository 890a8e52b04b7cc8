import threading

import pytest
from support import PATIENCE

import weftline as wl


@pytest.fixture(params=[True, False], ids=["zero_copy", "separate"])
def runtime(request):
    return wl.Runtime(zero_copy=request.param)


@pytest.fixture
def queue(runtime):
    return runtime.default_device.new_queue()


@pytest.fixture
def host(runtime):
    return runtime.device("host").new_queue()


@pytest.fixture
def hold():
    """Holds all later tasks of a queue until the result is set, or the test ends."""
    gates = []

    def hold(queue):
        gates.append(gate := threading.Event())
        queue.host_task(gate.wait, PATIENCE)
        queue.barrier()
        return gate

    yield hold
    for gate in gates:
        gate.set()
