"""Which launches of a hot plan become the stages of one."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from cldiff.builder.assembly import as_stage
from cldiff.builder.relay import relay_on_cpu, relay_on_gpu
from cldiff.compiler.plan import Argument, HostStep, Launch, Plan
from cldiff.compiler.target import Target
from cldiff.dtypes import int32
from cldiff.runtime.profiling import Work

# Beyond these, a launch's own cost is nothing, and a core that drops out would be missed.
_LONGEST_STAGE_SECONDS, _LONGEST_RELAY_SECONDS = 1e-3, 4e-3
# A GPU's relay is a little slower than its stages, so it pays only while the host holds a plan up.
# For plans whose launches average less than each time: the longest stage.
_LONGEST_GPU_STAGES = {15e-6: 60e-6, 45e-6: 6e-6}
# More groups than this are quicker in a kernel of their own, which needs fewer registers.
_MOST_GROUPS_FOR_A_UNIT = 8
# One program is built on one core.
_MOST_CHARACTERS, _MOST_GPU_CHARACTERS = 400_000, 900_000
_POINTER_BYTES = 8


def relayed(plan: Plan) -> Plan:
    """Return a plan whose runs of short launches are one launch each. The bits stay the same."""
    target = plan.target
    if not (longest := _longest_stage(plan)):
        return plan
    steps: list[Launch | HostStep] = []
    for is_stage, alike in groupby(plan.steps, lambda x: _can_be_a_stage(x, target, longest)):
        same: list[Any] = [*alike]
        steps += [_joined(run, target) for run in _runs(same, target)] if is_stage else same
    return plan._replace(steps=steps)


def _longest_stage(plan: Plan) -> float:
    if not plan.target.global_fence:
        return _LONGEST_STAGE_SECONDS * plan.target.outlines
    seconds = [launch.seconds(plan.target) for launch in plan.launches().values()]
    limits = (x for mean, x in _LONGEST_GPU_STAGES.items() if sum(seconds) < len(seconds) * mean)
    return next(limits, 0)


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
    if target.is_gpu and step.assembly.groups > _MOST_GROUPS_FOR_A_UNIT * target.compute_units:
        return False
    is_plain = step.assembly.size_dtype is int32 and not step.uses_tensor_cores
    return is_plain and step.seconds(target) < longest


def _fits(run: Sequence[Launch], target: Target) -> bool:
    arguments = {key for launch in run for key in _keys(launch)}
    characters = sum(len(source.definition) for source in {x.assembly.source for x in run})
    return (
        (len(arguments) + 1) * _POINTER_BYTES <= target.argument_bytes
        and characters <= (_MOST_GPU_CHARACTERS if target.is_gpu else _MOST_CHARACTERS)
        and sum(launch.seconds(target) for launch in run) < _LONGEST_RELAY_SECONDS
    )


def _keys(launch: Launch) -> list[Argument]:
    """Values that take turns in one buffer are one argument of a relay."""
    arguments: list[Any] = launch.assembly.arguments
    return [Argument(x.place, x.dtype, x.place) for x in arguments]


def _joined(run: Sequence[Launch], target: Target) -> Launch:
    if len(run) == 1:
        return run[0]
    stages = [
        (
            as_stage(launch.parts) if target.is_gpu else launch.assembly,
            _keys(launch),
            max(part.code.local_bytes for part in launch.parts),
        )
        for launch in run
    ]
    scalars = {key: key.dtype for launch in run for key in _keys(launch) if key.dtype}
    if target.is_gpu:
        assembly = relay_on_gpu(stages, scalars, target.attributes, target.global_fence)
    else:
        assembly = relay_on_cpu(stages, scalars, target.compute_units)
    return Launch("relay", [], Work.total(x.work for x in run), None, False, [], assembly)
