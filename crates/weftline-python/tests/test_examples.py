"""The example, the manual and the docstrings."""

import doctest
import inspect
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import weftline as wl

CRATE = Path(__file__).parent.parent


def test_cg_solves_a_scipy_matrix():
    pytest.importorskip("scipy")
    cg = runpy.run_path(str(CRATE / "examples/cg.py"))
    matrix, solution = cg["laplacian"](15), np.linspace(-1, 1, 225)
    solver = cg["Solver"](wl.Runtime(), matrix)
    x, iterations = solver.solve(matrix @ solution)
    np.testing.assert_allclose(x, solution, atol=1e-6)
    assert 10 < iterations < 225
    x, iterations = solver.solve(np.zeros(225))
    assert (x.any(), iterations) == (False, 0)
    with pytest.raises(ArithmeticError, match="positive definite"):
        cg["Solver"](wl.Runtime(), np.array([[1.0, 3], [3, 1]])).solve(np.array([1.0, -1]))


def test_the_manuals_code_runs():
    manual = CRATE.parent.parent / "docs/python.md"
    blocks, names = re.findall(r"```python\n(.*?)```", manual.read_text(encoding="utf-8"), re.S), {}
    assert blocks
    for block in blocks:
        if "torch" not in block or names["runtime"].default_device.backend == "cuda":
            exec(block, names)


def test_everything_public_has_a_docstring():
    assert doctest.testmod(wl).failed == 0
    public = [getattr(wl, name) for name in wl.__all__ if name != "__version__"]
    public += [getattr(wl.algorithms, name) for name in wl.algorithms.__all__]
    members = [m for c in public if inspect.isclass(c) for name, m in vars(c).items() if not name.startswith("_")]
    assert [item for item in public + members if not item.__doc__] == []
