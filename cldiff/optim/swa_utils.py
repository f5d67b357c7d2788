"""Averaging a model's weights over training: evenly (SWA), or with fading memory (EMA)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cldiff import dtypes
from cldiff.autograd.modes import no_grad
from cldiff.execution import pending
from cldiff.nn.layers.normalization import _BatchNorm
from cldiff.nn.module import Module
from cldiff.ops.making.construction import tensor
from cldiff.ops.options import DeviceLike
from cldiff.ops.tensor import Tensor
from cldiff.optim.lr_scheduler.waves import SWALR

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

# Given the average, the newest value, and how many values the average has.
Blend = Callable[[Tensor, Tensor, Any], Tensor]
BlendAll = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def get_swa_avg_fn() -> Blend:
    """Return the `avg_fn` that gives every value the same share."""
    return lambda average, new, count: average + (new - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Blend:
    """Return the `avg_fn` that keeps the share `decay` of the average."""
    if not 0 <= decay <= 1:
        raise ValueError(f"decay must be from 0 to 1, not {decay}")

    def blend(average: Tensor, new: Tensor, count: Any) -> Tensor:
        if average.dtype.is_floating_point:
            return average.lerp(new, 1 - decay)
        return average * decay + new * (1 - decay)

    return blend


def get_swa_multi_avg_fn() -> BlendAll:
    """Return the `multi_avg_fn` that gives every value the same share."""
    return _for_all(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> BlendAll:
    """Return the `multi_avg_fn` that keeps the share `decay` of the average."""
    return _for_all(get_ema_avg_fn(decay))


def _for_all(blend: Blend) -> BlendAll:
    def blend_all(averages: Sequence[Tensor], values: Sequence[Tensor], count: Any) -> None:
        with no_grad():
            for average, new in zip(averages, values, strict=True):
                average.copy_(blend(average, new, count))

    return blend_all


class AveragedModel(Module):
    """A copy of a model, as `module`, that holds the average of the weights that it is shown."""

    def __init__(
        self,
        model: Module,
        device: DeviceLike = None,
        avg_fn: Blend | None = None,
        multi_avg_fn: BlendAll | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: give either avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", tensor(0, dtype=dtypes.int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call the averaged model."""
        return self.module(*args, **kwargs)

    def update_parameters(self, model: Module) -> None:
        """Add a model's weights to the average. Its buffers are copied, unless `use_buffers`."""
        weights: list[Any] = list(zip(self.module.parameters(), model.parameters(), strict=True))
        buffers = list(zip(self.module.buffers(), model.buffers(), strict=True))
        blended, copied = (weights + buffers, []) if self.use_buffers else (weights, buffers)
        if not self.n_averaged:
            blended, copied = [], weights + buffers
        with no_grad():
            if blended:
                blend_all = self.multi_avg_fn or _for_all(self.avg_fn or get_swa_avg_fn())
                averages = [average.detach() for average, _ in blended]
                values = [new.detach().to(average.device) for average, new in blended]
                blend_all(averages, values, self.n_averaged)
            for average, new in copied:
                average.copy_(new)
            self.n_averaged += 1
        pending.submit()


def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike = None) -> None:
    """Measure the running statistics of a model's batch norms anew, in one pass over the data."""
    momenta = {x: x.momentum for x in model.modules() if isinstance(x, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        for layer in momenta:
            layer.reset_running_stats()
            layer.momentum = None
        model.train()
        with no_grad():
            for batch in loader:
                inputs = batch[0] if isinstance(batch, (list, tuple)) else batch
                model(inputs if device is None else inputs.to(device))
                pending.submit()
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(was_training)
