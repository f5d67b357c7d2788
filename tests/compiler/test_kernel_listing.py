"""The tool that prints generated kernels."""

from child_processes import output_of, start

WITHOUT_DRIVERS = """
import pyopencl
del pyopencl.get_platforms
from benchmarks import kernels
for program in kernels.PROGRAMS.values():
    kernels.request_of(program)
kernels.main()
"""


def test_kernels_are_printed_alike_in_every_process_and_with_no_driver(tmp_path):
    settings = ({"PYTHONHASHSEED": n, "CLDIFF_CACHE_DIR": tmp_path / str(n)} for n in (1, 2))
    first, second = (output_of(start("-c", WITHOUT_DRIVERS, "mlp", "chain", **x)) for x in settings)
    assert first == second
    assert "==== mlp on gpu" in first
    assert "kernel void contract_" in first
