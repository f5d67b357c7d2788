"""What a loss scaler needs of an optimizer: unscaled gradients, and a step that may not happen."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

from cldiff.builder.ops import Op
from cldiff.dtypes import float16, int32
from cldiff.ops.tensor import Tensor
from cldiff.optim.elementwise import ElementwiseOptimizer
from cldiff.optim.optimizer import Optimizer
from cldiff.tape.primitives import barrier, reduce, reshape
from cldiff.tape.value import Value, recording
from cldiff.tensors.core import unwrap, wrap, write
from cldiff.tensors.live import guard
from cldiff.transforms import tracing


def unscale(optimizer: Optimizer, scale: Tensor) -> Tensor | None:
    """Divide the gradients by a scale. Return whether any is not finite, or None with none."""
    by_device: dict[Any, dict[Tensor, None]] = {}
    groups = Optimizer._guarded_groups(optimizer)  # A wrapper need only have `param_groups`.
    for grad in (x.grad for group in groups for x in group["params"] if x.grad is not None):
        if grad.dtype is float16:
            raise ValueError("float16 gradients cannot be unscaled; keep parameters in float32")
        by_device.setdefault(grad.device, {})[grad] = None
    flags = []
    with recording(False):
        for grads in by_device.values():
            values = [*map(unwrap, grads), unwrap(scale)]
            *unscaled, flag = tracing.trace(_unscaled, values, None)(values)
            for grad, new in zip(grads, unscaled, strict=True):
                write(grad, new)
            flags.append(flag)
        return wrap(functools.reduce(operator.or_, flags)) if flags else None


def _unscaled(values: Sequence[Value], _: None) -> Sequence[Value]:
    *grads, scale = values
    results, flags = [], []
    for grad in map(barrier, grads):
        wide = grad.cast(grad.dtype.wide)
        results.append((wide * (1 / scale).cast(wide.dtype)).cast(grad.dtype))
        unfit = (~(abs(wide) < math.inf)).cast(int32)
        flags.append(reshape(reduce(Op.ADD, unfit, range(len(grad.shape))), ()).differs(0))
    return [*results, functools.reduce(operator.or_, flags)]


def step_unless(skip: Tensor, optimizer: Optimizer, /, *arguments: Any, **keywords: Any) -> Any:
    """Step, unless a flag is set. Only a step that runs other code than ours has to read it."""

    def is_formula() -> bool:
        return type(optimizer).step is ElementwiseOptimizer.step and "step" not in vars(optimizer)

    is_plain_call = not (arguments or keywords)
    if isinstance(optimizer, ElementwiseOptimizer) and is_plain_call and guard(is_formula):
        return optimizer._step_unless(unwrap(skip))
    return None if skip.item() else optimizer.step(*arguments, **keywords)
