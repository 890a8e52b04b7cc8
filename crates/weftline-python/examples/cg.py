"""Solves A·x = b for a SciPy sparse matrix by conjugate gradient, with the Jacobi preconditioner.

    python cg.py [matrix.mtx]

The matrix is symmetric and positive definite; by default it is the Laplacian of a 100 × 100 grid. The five kernels of
an iteration are the hand-written CUDA and OpenCL of `weftline bench cg`. Their scalars stay on the device, so twenty
iterations are recorded as one graph, and the host only looks at a status now and then.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from numpy.typing import NDArray

import weftline as wl

Vector = NDArray[np.float64]

GROUP, SCALAR_GROUP, MOST_GROUPS = 128, 32, 1024
ITERATIONS_PER_REPLAY = 20
RUNNING, CONVERGED, NOT_POSITIVE_DEFINITE, OUT_OF_ITERATIONS = range(4)
STATE = np.dtype(
    [
        ("rz", "f8"),
        ("alpha", "f8"),
        ("beta", "f8"),
        ("target", "f8"),
        ("iterations", "u8"),
        ("most_iterations", "u4"),
        ("status", "u4"),
    ]
)

KERNELS = Path(__file__).resolve().parents[2] / "weftline-cli/src/bench/workloads/cg/kernels"
OPENCL, CUDA = (KERNELS.with_suffix(suffix).read_text(encoding="utf-8") for suffix in (".cl", ".cu"))
multiply, step_length, advance, conclude, turn = (
    wl.Kernel(name, opencl=OPENCL, cuda=CUDA) for name in ("multiply", "step_length", "advance", "conclude", "turn")
)


class Solver:
    """One matrix on the default device, for any number of right-hand sides."""

    def __init__(self, runtime: wl.Runtime, matrix: Any) -> None:
        matrix = scipy.sparse.csr_array(matrix, dtype=np.float64)
        matrix.check_format(full_check=True)
        rows = matrix.shape[0]
        if matrix.shape != (rows, rows) or rows == 0 or not (matrix.diagonal() > 0).all():
            raise ValueError("the matrix must be square, with a positive diagonal")
        if matrix.nnz >= 2**31:
            raise ValueError(f"the matrix has {matrix.nnz} entries, but the kernels count them in 32 bits")

        groups = min(-(-rows // GROUP), MOST_GROUPS)
        self.inverse_diagonal = 1 / matrix.diagonal()
        self.queue = runtime.default_device.new_queue()
        self.state = state = runtime.zeros((), STATE, name="state")
        self.x, self.r, self.p = x, r, p = [runtime.zeros(rows, name=name) for name in "xrp"]
        q, pq, sums = runtime.zeros(rows), runtime.zeros(groups), runtime.zeros(2 * groups)
        inverse = runtime.buffer_from(self.inverse_diagonal).read()
        csr = [
            runtime.buffer_from(matrix.indptr, np.uint32).read(),
            runtime.buffer_from(matrix.indices, np.uint32).read(),
            runtime.buffer_from(matrix.data).read(),
        ]
        vectors, scalars = wl.Grid(groups * GROUP, GROUP), wl.Grid(SCALAR_GROUP, SCALAR_GROUP)
        n, parts = np.uint32(rows), np.uint32(groups)

        def iterate(queue: wl.Queue) -> None:
            for _ in range(ITERATIONS_PER_REPLAY):
                queue.launch(multiply, vectors, n, *csr, p.read(), q.discard_write(), pq.discard_write())
                queue.launch(step_length, scalars, parts, pq.read(), state.read_write())
                updated = x.read_write(), r.read_write(), sums.discard_write()
                queue.launch(advance, vectors, n, state.read(), inverse, p.read(), q.read(), *updated)
                queue.launch(conclude, scalars, parts, sums.read(), state.read_write())
                queue.launch(turn, vectors, n, state.read(), inverse, r.read(), p.read_write())

        self.iterations = self.queue.record(iterate)

    def solve(self, b: Vector, tolerance: float = 1e-8) -> tuple[Vector, int]:
        """Give x, and the iterations that it took to bring the relative residual to `tolerance`."""
        z = b * self.inverse_diagonal
        status = RUNNING if b.any() else CONVERGED
        self.queue.fill(self.x, 0)
        self.queue.upload(b, self.r)
        self.queue.upload(z, self.p)
        start = b @ z, 0, 0, tolerance**2 * (b @ b), 0, min(10 * len(b), 2**32 - 1), status
        self.queue.upload(np.array(start, STATE), self.state)

        # The host waits for the status of the replay before, so the device always has one to work on.
        look = self.state.to_numpy_async()
        while True:
            self.iterations.replay()
            earlier, look = look, self.state.to_numpy_async()
            if (state := earlier.wait())["status"] != RUNNING:
                break
        if state["status"] != CONVERGED:
            fault = "is not positive definite" if state["status"] == NOT_POSITIVE_DEFINITE else "is ill-conditioned"
            raise ArithmeticError(f"no solution after {state['iterations']} iterations: the matrix {fault}")
        return self.x.to_numpy(), int(state["iterations"])


def laplacian(side: int) -> Any:
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, format="csr")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("matrix", nargs="?", type=Path, help="a Matrix Market file")
    path = parser.parse_args().matrix
    matrix = scipy.sparse.csr_array(scipy.io.mmread(path, spmatrix=False)) if path else laplacian(100)

    runtime = wl.Runtime()
    solver = Solver(runtime, matrix)
    start = time.perf_counter()
    x, iterations = solver.solve(matrix @ np.ones(matrix.shape[0]))
    milliseconds = 1e3 * (time.perf_counter() - start)
    print(f"{iterations} iterations in {milliseconds:.1f} ms on {runtime.default_device.name}")
    print(f"x is within {abs(x - 1).max():.1e} of the solution")


if __name__ == "__main__":
    main()
