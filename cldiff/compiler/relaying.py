"""Which launches of a hot plan become the stages of one."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from cldiff.builder import arena, assembly
from cldiff.builder.relay import relay_on_cpu, relay_on_gpu
from cldiff.compiler.plan import Argument, HostStep, Launch, Plan
from cldiff.compiler.target import Target
from cldiff.compiler.templates.gpu.tiling import RESIDENT
from cldiff.dtypes import int32
from cldiff.runtime.profiling import Work

# A core that waits for longer than the first leaves, and is missed for the rest of the second.
_LONGEST_WAIT_SECONDS, _LONGEST_RELAY_SECONDS = 0.3e-3, 30e-3
_SHORT_CPU_STAGE_SECONDS = 1e-3
# A GPU's relay is slower than its stages, so it takes only so many that the host keeps ahead.
_LONGEST_GPU_STAGES = (0.0, 6e-6, 60e-6)
# Measured beside an H100: the host's time for a replay, for a launch, and for the plain code
# behind a launch; and the card's time for a launch that does next to nothing.
_REPLAY_SECONDS, _LAUNCH_SECONDS, _PLAIN_SECONDS, _LEAST_GPU_SECONDS = 45e-6, 8.5e-6, 40e-6, 2.8e-6
# More groups than this are quicker in a kernel of their own, which needs fewer registers.
_MOST_GROUPS_FOR_A_UNIT = 8
# One program is built on one core.
_MOST_CHARACTERS, _MOST_GPU_CHARACTERS = 400_000, 900_000
_POINTER_BYTES = 8
_SPARE_ARGUMENTS = 9  # For the sizes, the arena, and the alignment of its vectors.
# The arena itself costs a launch as much as nine buffers.
_FEWEST_ARGUMENTS_FOR_THE_ARENA = 24


def can_relay(target: Target) -> bool:
    """Whether one launch can have stages that wait for each other."""
    return target.orders_groups or target.outlines


def relayed(plan: Plan, *, is_settled: bool = False) -> Plan:
    """Return a plan whose runs of short launches are one launch each. The bits stay the same.

    If its buffers will stay the same from run to run, a GPU reaches many of them through the arena.
    """
    target = plan.target
    if not can_relay(target):
        return plan
    longest = _longest_gpu_stage(plan, is_settled) if target.is_gpu else _longest_cpu_stage(plan)
    has_arena = is_settled and target.is_gpu
    runs = _grouped(plan, longest)
    return plan._replace(steps=[(_joined if x[1:] else _alone)(x, target, has_arena) for x in runs])


def _longest_cpu_stage(plan: Plan) -> float:
    # Long stages gain a warm cache. In several relays, though, a repeated layer is built in each.
    seconds = sum(launch.seconds(plan.target) for launch in plan.launches().values())
    return seconds if seconds < _LONGEST_RELAY_SECONDS else _SHORT_CPU_STAGE_SECONDS


def _longest_gpu_stage(plan: Plan, is_settled: bool) -> float:
    launches = plan.launches().values()
    device = sum(launch.seconds(plan.target) + _LEAST_GPU_SECONDS for launch in launches)
    python = _REPLAY_SECONDS if is_settled else _PLAIN_SECONDS * len(launches)
    enough = (
        x for x in _LONGEST_GPU_STAGES if python + len(_grouped(plan, x)) * _LAUNCH_SECONDS < device
    )
    return next(enough, _LONGEST_GPU_STAGES[-1])


def _grouped(plan: Plan, longest: float) -> list[list[Any]]:
    """Return the steps, with those that are to be one launch in one list."""
    runs: list[list[Any]] = []
    for is_stage, alike in groupby(plan.steps, lambda x: _can_be_a_stage(x, plan.target, longest)):
        same: list[Any] = [*alike]
        runs += _runs(same, plan.target) if is_stage else [[step] for step in same]
    return runs


def _runs(launches: Sequence[Launch], target: Target) -> list[list[Launch]]:
    runs: list[list[Launch]] = []
    for launch in launches:
        if runs and _fits([*runs[-1], launch], target):
            runs[-1].append(launch)
        else:
            runs.append([launch])
    return runs


def _can_be_a_stage(step: Launch | HostStep, target: Target, longest: float) -> bool:
    if isinstance(step, HostStep) or step.repeats > 1 or step.copied:
        return False
    for_a_unit = step.assembly.groups / target.compute_units
    if target.is_gpu:
        if for_a_unit > _MOST_GROUPS_FOR_A_UNIT:
            return False
        # A relay's groups land on the units unevenly, which matters little if they fill them all.
        if longest and RESIDENT - 0.5 < for_a_unit <= RESIDENT:
            longest = _LONGEST_GPU_STAGES[-1]
    elif step.assembly.groups % target.compute_units:
        # Some cores will wait for one group's time.
        longest = min(longest, _LONGEST_WAIT_SECONDS * for_a_unit)
    is_plain = step.assembly.size_dtype is int32 and not step.uses_tensor_cores
    return is_plain and step.seconds(target) < longest


def _fits(run: Sequence[Launch], target: Target) -> bool:
    characters = sum(len(source.definition) for source in {x.assembly.source for x in run})
    return (
        _has_room(_argument_count(run), target)
        and characters <= (_MOST_GPU_CHARACTERS if target.is_gpu else _MOST_CHARACTERS)
        and sum(launch.seconds(target) for launch in run) < _LONGEST_RELAY_SECONDS
    )


def _has_room(arguments: int, target: Target) -> bool:
    if target.is_gpu:
        bytes_each = _POINTER_BYTES + arena.START_BYTES
        return (arguments + _SPARE_ARGUMENTS) * bytes_each <= target.argument_bytes
    return (arguments + 1) * _POINTER_BYTES <= target.argument_bytes


def _argument_count(run: Sequence[Launch]) -> int:
    return len({key for launch in run for key in _keys(launch)})


def _keys(launch: Launch) -> list[Argument]:
    """Values that take turns in one buffer are one argument of a relay."""
    arguments: list[Any] = launch.assembly.arguments
    return [Argument(x.place, x.dtype, x.place) for x in arguments]


def _alone(run: Sequence[Any], target: Target, has_arena: bool) -> Launch | HostStep:
    (step,) = run
    if has_arena and isinstance(step, Launch) and len(step.parts) > 1:
        count = len(step.assembly.arguments)
        if count >= _FEWEST_ARGUMENTS_FOR_THE_ARENA and _has_room(count, target):
            kernel = assembly.over_arena(step.label, step.parts, target.attributes)
            return step._replace(assembly=kernel)
    return step


def _joined(run: Sequence[Any], target: Target, has_arena: bool) -> Launch | HostStep:
    stages = [
        (
            assembly.as_stage(launch.parts) if target.is_gpu else launch.assembly,
            _keys(launch),
            max(part.code.local_bytes for part in launch.parts),
        )
        for launch in run
    ]
    scalars = {key: key.dtype for launch in run for key in _keys(launch) if key.dtype}
    if target.is_gpu:
        has_arena &= _argument_count(run) >= _FEWEST_ARGUMENTS_FOR_THE_ARENA
        kernel = relay_on_gpu(
            stages, scalars, target.attributes, takes_ptx=target.takes_ptx, over_arena=has_arena
        )
    else:
        kernel = relay_on_cpu(stages, scalars, target.compute_units)
    return Launch("relay", [], Work.total(x.work for x in run), None, False, [], kernel)
