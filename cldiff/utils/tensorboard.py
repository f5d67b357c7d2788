"""Logging for TensorBoard, through tensorboardX."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

from cldiff import paths
from cldiff.ops.inspection import numpy, without_halves
from cldiff.ops.tensor import Tensor

try:
    import tensorboardX
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"SummaryWriter needs {error.name}; install the extra: pip install 'cldiff[tensorboard]'",
        name=error.name,
    ) from None

__all__ = ["SummaryWriter"]


def _with_arrays(item: Any) -> Any:
    """Return an argument with NumPy's arrays in place of its tensors."""
    if isinstance(item, Tensor):
        return without_halves(numpy(item, force=True)) if item.ndim else item.item()
    if isinstance(item, dict):
        return {key: _with_arrays(value) for key, value in item.items()}
    return type(item)(map(_with_arrays, item)) if type(item) in (list, tuple) else item


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def add(*arguments: Any, **keywords: Any) -> Any:
        return method(*_with_arrays(arguments), **_with_arrays(keywords))

    return add


class SummaryWriter(tensorboardX.SummaryWriter):
    """Writes scalars, images, histograms and more into a folder that TensorBoard reads."""

    def __init__(
        self,
        log_dir: Any = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        folder = str(log_dir) if log_dir else None
        super().__init__(folder, comment, purge_step, max_queue, flush_secs, filename_suffix)
        self.log_dir = self.logdir

    def get_logdir(self) -> str:
        """Return the folder."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log one number. The last two arguments are only hints."""
        super().add_scalar(*_with_arrays((tag, scalar_value, global_step, walltime)))

    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Log a run's settings beside its results. `hparam_domain_discrete` is only a hint."""
        settings = {name: value for name, value in hparam_dict.items() if value is not None}
        super().add_hparams(*_with_arrays((settings, metric_dict, run_name, global_step)))

    def add_graph(self, model: Any, input_to_model: Any = None, *hints: Any, **more: Any) -> None:
        """Warn, and log the model's layers as text: there is no TorchScript graph to draw."""
        warnings.warn("add_graph: cldiff draws no graph, and logs the layers as text", stacklevel=2)
        self.add_text("model", f"<pre>{model}</pre>")


for _name in dir(SummaryWriter):
    if _name.startswith("add_") and _name not in vars(SummaryWriter):
        setattr(SummaryWriter, _name, _taking_tensors(getattr(SummaryWriter, _name)))

paths.complete(__name__)
