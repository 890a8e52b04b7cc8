"""Kernels and assertions that the tests share."""

import contextlib
import subprocess
import sys
import textwrap
import traceback
from pathlib import Path

import pytest

import weftline as wl

PATIENCE = 60
"""Seconds to wait for something that should happen at once. It only turns a hang into a failure."""


def kernel(name, parameters, body, **more):
    """A kernel that runs `body` for each item `i`. `G` in its parameters stands for global memory."""
    opencl = f"#define G global\nkernel void {name}({parameters}) {{ int i = get_global_id(0); {body} }}"
    index = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
    cuda = f'#define G\nextern "C" __global__ void {name}({parameters}) {{ {index} {body} }}'
    return wl.Kernel(name, opencl=opencl, cuda=cuda, **more)


add = kernel("add", "G int* a, int n", "a[i] += n;")
shift = kernel("shift", "G const int* a, G int* b, int n", "b[i] = a[i] + n;")


@contextlib.contextmanager
def refused(kind, *parts):
    """Checks an error's class, that its text has each of `parts`, and that it names the line that raised it."""
    with pytest.raises(kind) as caught:
        yield
    text, call = str(caught.value), traceback.extract_tb(caught.value.__traceback__)[-1]
    assert f"(at {call.filename}:{call.lineno})" in text
    for part in parts:
        assert part in text.replace(f"(at {call.filename}:{call.lineno})", "")


def start_script(source):
    prelude = (
        "import gc, os, sys, threading, time\nimport numpy as np\nimport weftline as wl\nfrom support import add\n"
    )
    setup = "runtime = wl.Runtime()\nqueue = runtime.default_device.new_queue()\n"
    command = [sys.executable, "-u", "-X", "faulthandler", "-c", prelude + setup + textwrap.dedent(source)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=Path(__file__).parent, text=True, **pipes)


def finish(process):
    """Gives a process's status, output and errors."""
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    return process.returncode, output, errors


def run_script(source):
    """Runs Python that has a `runtime` and a `queue` to its end."""
    return finish(start_script(source))
