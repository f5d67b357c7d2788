"""Functions that run once `backward` has added to a leaf's `grad`."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cldiff.ops.gradients import after_backward
from cldiff.tape.value import recording
from cldiff.tensors.live import stop_capture

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


class AccumulationHook:
    """A hook on a leaf. `remove` takes it off."""

    def __init__(self, tensor: Tensor, function: Callable[[Tensor], Any]) -> None:
        self.function, self.key = function, id(tensor)
        _listener.hooks.setdefault(self.key, []).append(self)
        after_backward.add(_listener)
        self.remove = weakref.finalize(tensor, self._forget)

    def _forget(self) -> None:
        _listener.hooks[self.key].remove(self)
        if not _listener.hooks[self.key]:
            del _listener.hooks[self.key]
        if not _listener.hooks:
            after_backward.discard(_listener)


class _Listener:
    def __init__(self) -> None:
        self.hooks: dict[int, list[AccumulationHook]] = {}

    def gradients_ready(self, tensors: list[Tensor]) -> None:
        stop_capture("a tensor has a hook on its accumulated gradient")
        for tensor in tensors:
            for hook in list(self.hooks.get(id(tensor), ())):
                with recording(False):
                    hook.function(tensor)


_listener = _Listener()


def register_post_accumulate_grad_hook(
    input: Tensor, hook: Callable[[Tensor], Any]
) -> AccumulationHook:
    """Call `hook` with this leaf at the end of each `backward` that adds to its `grad`."""
    if not (input.is_leaf and input.requires_grad):
        raise RuntimeError("register_post_accumulate_grad_hook: needs a leaf that requires grad")
    stop_capture("it gives a tensor a hook on its accumulated gradient")
    return AccumulationHook(input, hook)
