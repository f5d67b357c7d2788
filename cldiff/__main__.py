"""The command line: list the devices, `check` them, `warm` the cache, or `run` a PyTorch script."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from cldiff import errors, selfcheck
from cldiff.compiler.target import target_for
from cldiff.execution.renting import renting_for
from cldiff.execution.submission import interpreting
from cldiff.runtime import disk_cache
from cldiff.runtime.devices import Device, devices, get_default_device


def _columns(device: Device) -> dict[str, str]:
    return {
        "": "*" if device is get_default_device() else "",
        "device": str(device),
        "type": device.device_type,
        "name": device.name,
        "platform": device.platform,
        "memory": f"{device.memory / 2**30:.1f} GiB",
        "compute units": str(device.max_compute_units),
        "work group": str(device.max_work_group_size),
        "work items": "x".join(map(str, device.max_work_item_sizes)),
        "float64": "yes" if device.supports_float64 else "no",
    }


def _device_table() -> str:
    described = [_columns(device) for device in devices()]
    rows = [list(described[0]), *(list(columns.values()) for columns in described)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, "* is the default; CLDIFF_DEVICE chooses another."])


def _run(script: list[str]) -> int:
    from cldiff.runner import scripts

    return scripts.main(script)


def _warm(script: list[str]) -> int:
    try:
        disk_cache.check_writable()
        device = get_default_device()
        if renting := renting_for(device.queue, target_for(device)):
            renting.warm()
        elif not script:
            print(f"{device.name} shares no kernels among scripts; name a script to build its own.")
    except (errors.OpenCLError, ValueError, OSError) as error:
        print(f"cldiff warm: {error}", file=sys.stderr)
        return 1
    with interpreting("never"):
        status = _run(script) if script else 0
    if status == 0:
        print(f"The cache is in {disk_cache.directory()}.")
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    if arguments[:1] == ["run"]:  # The rest is the script's, and must not be parsed here.
        return _run(arguments[1:])
    if arguments[:1] == ["warm"] and arguments[1:2] not in (["-h"], ["--help"]):
        return _warm(arguments[1:])
    parser = argparse.ArgumentParser("python -m cldiff", description="List the OpenCL devices.")
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("run", help="run a PyTorch script unedited: run SCRIPT, or run -m MODULE")
    commands.add_parser("check", help="try each kernel template on each device, and report")
    warm = "build ahead of time what every script starts on, and then all of SCRIPT's kernels"
    commands.add_parser("warm", help=warm, description=warm, usage="%(prog)s [SCRIPT [ARGS]]")
    if parser.parse_args(arguments).command == "check":
        return selfcheck.main()
    try:
        print(_device_table())
    except (errors.OpenCLError, ValueError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
