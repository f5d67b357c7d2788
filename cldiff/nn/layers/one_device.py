"""PyTorch's wrapper for several GPUs in one process, on one device."""

from __future__ import annotations

from typing import Any

from cldiff.nn.module import Module


class DataParallel(Module):
    """Runs `module` on the whole batch, where it is. For more devices, see `distributed`."""

    def __init__(
        self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module, self.device_ids, self.dim = module, list(device_ids or ()), dim

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        """Call the module."""
        return self.module(*inputs, **keywords)
