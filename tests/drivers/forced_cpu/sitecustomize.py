"""Make pip's PoCL take this processor for another, in every Python process that is started.

CLDIFF_TEST_CPU=generic PYTHONPATH=$PWD/tests/drivers/forced_cpu python script.py
"""

import contextlib
import os

# pip also starts with this file, before it has installed anything.
with contextlib.suppress(ImportError):
    import pyopencl

    real_devices = pyopencl.Platform.get_devices
    forced = set()

    def misnamed_devices(platform, *arguments):
        from cldiff.runtime import pocl_cpu

        devices = real_devices(platform, *arguments)
        for device in set(devices) - forced if "PoCL 3.0" in platform.version else ():
            pocl_cpu.rename(pocl_cpu.name_field(device), os.environb[b"CLDIFF_TEST_CPU"])
            forced.add(device)
        return devices

    pyopencl.Platform.get_devices = misnamed_devices
