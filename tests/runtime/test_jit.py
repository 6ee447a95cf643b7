"""The source-keyed cache of numba kernels."""

import os
import subprocess
import sys

HELPER = """
from bayesnet.runtime.jit import compile_kernel
OFFSET = {offset}
@compile_kernel()
def scale(x):
    return {factor} * x
"""
CALLER = """
from bayesnet.runtime.jit import compile_kernel
from helper import OFFSET, scale
@compile_kernel()
def transform(x):
    return scale(x) + OFFSET
"""


def test_cache_is_reused_until_an_imported_kernel_or_constant_changes(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)

    def run_kernel(factor, offset):
        (tmp_path / "helper.py").write_text(HELPER.format(factor=factor, offset=offset))
        os.utime(tmp_path / "caller.py")
        code = "from caller import transform as f; print(f(1), len(f.stats.cache_hits))"
        output = subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path)
        return tuple(map(int, output.split()))

    assert run_kernel(2, 0) == (2, 0)
    assert run_kernel(2, 0) == (2, 1)
    assert run_kernel(3, 0) == (3, 0)
    assert run_kernel(3, 10) == (13, 0)
