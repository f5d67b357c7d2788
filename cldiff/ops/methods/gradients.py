"""The methods of Tensor that concern its history and its gradient."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from cldiff.ops import accumulation_hooks
from cldiff.ops.gradients import accumulate, backward, target_of
from cldiff.tape import backward as walk
from cldiff.tape.backward import Leaf, Target
from cldiff.tape.value import Value
from cldiff.tensors import viewing
from cldiff.tensors.core import TensorCore, unwrap, wrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


class GradientFunction:
    """What `grad_fn` returns for a tensor that has a history."""

    def __init__(self, target: Target) -> None:
        self._target = target

    @property
    def next_functions(self) -> tuple[tuple[GradientFunction | None, int], ...]:
        """What stands for each operand's history. A leaf's has none, and names its `variable`."""
        record = None if isinstance(self._target, Leaf) else self._target.record
        sources = (record or ())[2:]
        return tuple((x.record and GradientFunction(walk.target_behind(x)), 0) for x in sources)

    @property
    def variable(self) -> Tensor:
        """The leaf at which the gradient ends here."""
        if not isinstance(self._target, Leaf):
            raise AttributeError("only the function of a leaf has a variable")
        return self._target.owner()

    def __repr__(self) -> str:
        return "<Backward>"


class Hook:
    """A function on a gradient's way back. `remove` takes it off."""

    def __init__(self, function: Callable[[Tensor], Tensor | None]) -> None:
        self._function: Callable[[Tensor], Tensor | None] | None = function

    def __call__(self, gradient: Value) -> Value:
        """Return the gradient that goes on."""
        replacement = self._function(wrap(gradient)) if self._function else None
        if replacement is None:
            return gradient
        if replacement._shape != gradient.shape or replacement.dtype is not gradient.dtype:
            raise RuntimeError(
                f"a hook changed a {gradient.dtype.name} gradient of shape {gradient.shape} "
                f"into a {replacement.dtype.name} one of shape {replacement._shape}"
            )
        return unwrap(replacement)

    def remove(self) -> None:
        """Stop calling the function."""
        self._function = None


class GradientMethods(TensorCore):
    """Detaching, asking for gradients, and hooks on them."""

    __slots__ = ()
    detach = viewing.detach
    register_post_accumulate_grad_hook = accumulation_hooks.register_post_accumulate_grad_hook

    @property
    def data(self: Any) -> Tensor:
        """The same elements, with no history. Writes to it reach this tensor."""
        return viewing.detach(self)

    @data.setter
    def data(self: Any, new: Tensor) -> None:
        if not isinstance(new, TensorCore):
            raise TypeError(f"data: expected a Tensor, not {type(new).__name__}")
        viewing.replace_data(self, new)

    @property
    def grad_fn(self) -> GradientFunction | None:
        """None for a leaf, else an object that stands for the tensor's history."""
        return None if self.is_leaf else GradientFunction(unwrap(self))

    def requires_grad_(self: Any, requires_grad: bool = True) -> Tensor:
        """Set `requires_grad`, and return this tensor."""
        self.requires_grad = requires_grad
        return cast("Tensor", self)

    def detach_(self: Any) -> Tensor:
        """Drop this tensor's history, making it a leaf."""
        if self._base is not None:
            raise RuntimeError("can't detach views in-place; use detach() instead")
        alias = viewing.detach(self)
        if self.requires_grad:
            self._storage.version += self._has_views
        self._cached, self._seen, self._leaf = alias._cached, alias._seen, None
        return cast("Tensor", self)

    def backward(
        self: Any,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Add this tensor's gradient to the `grad` of the leaves that it came from."""
        backward(self, gradient, retain_graph, create_graph, inputs)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> Hook:
        """Call `hook` with this tensor's gradient; what it returns, if anything, replaces it."""
        target, handle = target_of(cast("Tensor", self)), Hook(hook)
        if isinstance(target, Leaf):
            target.hooks.append(handle)
        else:
            walk.intercept(target, handle)
        return handle

    def retain_grad(self) -> None:
        """Let `backward` fill in `grad`, though this tensor is no leaf."""
        target, owner = target_of(cast("Tensor", self)), weakref.ref(cast("Tensor", self))
        if isinstance(target, Leaf) or self._retains_grad == target.serial:
            return
        self._retains_grad = serial = target.serial

        def keep(gradient: Value) -> Value:
            if (tensor := owner()) is not None and tensor._retains_grad == serial:
                accumulate(tensor, gradient)
            return gradient

        walk.intercept(target, keep, last=True)
