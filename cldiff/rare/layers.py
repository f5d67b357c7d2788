"""Less common layers of `nn`."""

from __future__ import annotations

from typing import Any

from cldiff import Tensor, distributed, nn
from cldiff.nn.layers import dropouts, normalization, pooling, resizing
from cldiff.nn.layers.function_layer import FunctionLayer
from cldiff.nn.layers.linear import reset_uniformly
from cldiff.nn.parameter import blank
from cldiff.rare import functional


class AdaptiveAvgPool3d(FunctionLayer):
    """Averages windows of volumes, so that they get a size."""

    _function = staticmethod(functional.adaptive_avg_pool3d)

    def __init__(self, output_size: Any) -> None:
        super().__init__(output_size=output_size)


class AdaptiveMaxPool3d(pooling._AdaptiveMaxPool):
    """Max-pools a volume to a given size."""

    _function = staticmethod(functional.adaptive_max_pool3d)


class AlphaDropout(dropouts._Dropout):
    """The dropout that keeps the mean and the variance of SELU's outputs."""

    _function = staticmethod(functional.alpha_dropout)


class Dropout3d(dropouts._Dropout):
    """Dropout of whole channels of volumes."""

    _function = staticmethod(functional.dropout3d)


class RReLU(nn.Module):
    """Leaky ReLU with random slopes in training, and otherwise their mean."""

    _shown = ("lower", "upper", "inplace")

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__()
        self.lower, self.upper, self.inplace = lower, upper, inplace

    def forward(self, input: Tensor) -> Tensor:
        """Scale the negative elements."""
        return functional.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class LPPool1d(FunctionLayer):
    """Takes the norm of each window of a signal."""

    _function = staticmethod(functional.lp_pool1d)

    def __init__(
        self, norm_type: float, kernel_size: Any, stride: Any = None, ceil_mode: bool = False
    ) -> None:
        window = {"kernel_size": kernel_size, "stride": stride, "ceil_mode": ceil_mode}
        super().__init__(norm_type=norm_type, **window)


class LPPool2d(LPPool1d):
    """Takes the norm of each window of an image."""

    _function = staticmethod(functional.lp_pool2d)


class CircularPad1d(resizing._Pad):
    """Pads a signal with its other side."""

    _rank, _mode = 1, "circular"


class CircularPad2d(resizing._Pad):
    """Pads an image with its other side."""

    _rank, _mode = 2, "circular"


class CircularPad3d(resizing._Pad):
    """Pads a volume with its other side."""

    _rank, _mode = 3, "circular"


class ConstantPad3d(resizing._ConstantPad):
    """Pads a volume with a number."""

    _rank = 3


class ZeroPad3d(resizing._Pad):
    """Pads a volume with zeros."""

    _rank = 3


class ReflectionPad3d(resizing._Pad):
    """Pads a volume with its mirror image."""

    _rank, _mode = 3, "reflect"


class ReplicationPad3d(resizing._Pad):
    """Pads a volume with copies of its edges."""

    _rank, _mode = 3, "replicate"


class Bilinear(nn.Module):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`."""

    _shown = ("in1_features", "in2_features", "out_features", "bias")

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self.weight = blank((out_features, in1_features, in2_features), device, dtype)
        self.register_parameter("bias", blank((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new parameters."""
        reset_uniformly(self, self.in1_features)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        """Combine the last dimensions."""
        return functional.bilinear(input1, input2, self.weight, self.bias)


class EmbeddingBag(nn.Module):
    """A table of learned rows, which gives the sum, mean or max of each bag of them."""

    _shown = ("num_embeddings", "embedding_dim", "mode")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        sizes = (num_embeddings, embedding_dim)
        table = nn.Embedding(
            *sizes, padding_idx, sparse=sparse, _weight=_weight, device=device, dtype=dtype
        )
        self.num_embeddings, self.embedding_dim = sizes
        self.weight, self.padding_idx, self.mode = table.weight, table.padding_idx, mode
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.include_last_offset = scale_grad_by_freq, include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Look up and combine the bags, which are the input's rows or start at `offsets`."""
        lookup = (self.max_norm, self.norm_type, self.scale_grad_by_freq)
        bags = (per_sample_weights, self.include_last_offset, self.padding_idx)
        return functional.embedding_bag(
            input, self.weight, offsets, *lookup, self.mode, False, *bags
        )


class GaussianNLLLoss(FunctionLayer):
    """The negative log likelihood of targets, given means and variances."""

    _function = staticmethod(functional.gaussian_nll_loss)

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(full=full, eps=eps, reduction=reduction)


class MultiLabelSoftMarginLoss(nn.Module):
    """The binary cross-entropy of logits, averaged over the classes."""

    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """Return the loss."""
        loss = functional.multilabel_soft_margin_loss
        return loss(input, target, self.weight, reduction=self.reduction)


class LocalResponseNorm(FunctionLayer):
    """Divides by a power of the mean square of neighbouring channels."""

    _function = staticmethod(functional.local_response_norm)

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k)


class _MaxUnpool(FunctionLayer):
    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0) -> None:
        super().__init__(kernel_size=kernel_size, stride=stride, padding=padding)


class MaxUnpool1d(_MaxUnpool):
    """Puts each maximum back where `MaxPool1d` found it, among zeros."""

    _function = staticmethod(functional.max_unpool1d)


class MaxUnpool2d(_MaxUnpool):
    """Puts each maximum back where `MaxPool2d` found it, among zeros."""

    _function = staticmethod(functional.max_unpool2d)


class MaxUnpool3d(_MaxUnpool):
    """Puts each maximum back where `MaxPool3d` found it, among zeros."""

    _function = staticmethod(functional.max_unpool3d)


class Softmax2d(nn.Module):
    """The softmax over the channels of each pixel."""

    def forward(self, input: Tensor) -> Tensor:
        """Return the probabilities."""
        return input.softmax(-3)


class InstanceNorm3d(normalization._InstanceNorm):
    """Standardises each channel of each volume."""

    _ranks = (4, 5)


class SyncBatchNorm(normalization._BatchNorm):
    """Batch norm for a job of one process. In a larger job, training raises."""

    _ranks = (2, 3, 4, 5)

    def forward(self, input: Tensor) -> Tensor:
        """Standardise, scale and shift."""
        _refuse_several_processes(self.training)
        return super().forward(input)

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Return the module itself, in a job of one process."""
        _refuse_several_processes(True)
        return module


def _refuse_several_processes(is_training: bool) -> None:
    if is_training and distributed.is_initialized() and distributed.get_world_size() > 1:
        raise NotImplementedError("SyncBatchNorm: processes cannot share their statistics")
