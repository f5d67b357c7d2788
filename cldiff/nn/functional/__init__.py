"""The layers' arithmetic, as functions without state."""

# The lists are packed, as in the top-level package.
# ruff: noqa: I001
# fmt: off

from cldiff.nn.functional.activations import (
    celu, elu, gelu, glu, gumbel_softmax, hardshrink, hardsigmoid, hardswish, hardtanh, leaky_relu,
    log_softmax, logsigmoid, mish, prelu, relu6, selu, sigmoid, silu, softmax, softmin, softplus,
    softshrink, softsign, tanh, tanhshrink, threshold,
)
from cldiff.nn.functional.adaptive import (
    adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_max_pool1d, adaptive_max_pool2d,
)
from cldiff.nn.functional.alignment import ctc_loss
from cldiff.nn.functional.classification import cross_entropy, nll_loss
from cldiff.nn.functional.distances import (
    cosine_embedding_loss, cosine_similarity, hinge_embedding_loss, margin_ranking_loss, normalize,
    pairwise_distance, triplet_margin_loss, triplet_margin_with_distance_loss,
)
from cldiff.nn.functional.dropouts import dropout, dropout1d, dropout2d
from cldiff.nn.functional.interpolation import interpolate
from cldiff.nn.functional.lookup import embedding
from cldiff.nn.functional.losses import (
    binary_cross_entropy, binary_cross_entropy_with_logits, huber_loss, kl_div, l1_loss, mse_loss,
    poisson_nll_loss, smooth_l1_loss, soft_margin_loss,
)
from cldiff.nn.functional.margins import multi_margin_loss, multilabel_margin_loss
from cldiff.nn.functional.normalization import batch_norm, group_norm, instance_norm, rms_norm
from cldiff.nn.functional.patches import fold, unfold
from cldiff.nn.functional.pixels import channel_shuffle, pixel_shuffle, pixel_unshuffle
from cldiff.ops.neural.attention import scaled_dot_product_attention
from cldiff.ops.neural.convolution import (
    conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d,
)
from cldiff.ops.indexing.gathering import one_hot
from cldiff.ops.neural.network import layer_norm, linear, relu
from cldiff.ops.products.ranked import pdist
from cldiff.ops.shaping.padding import pad
from cldiff.ops.neural.pooling import (
    avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d,
)

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_norm", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "celu", "channel_shuffle", "conv1d", "conv2d", "conv3d",
    "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cosine_embedding_loss",
    "cosine_similarity", "cross_entropy", "ctc_loss", "dropout", "dropout1d", "dropout2d", "elu",
    "embedding", "fold", "gelu", "glu", "group_norm", "gumbel_softmax", "hardshrink", "hardsigmoid",
    "hardswish", "hardtanh", "hinge_embedding_loss", "huber_loss", "instance_norm", "interpolate",
    "kl_div", "l1_loss", "layer_norm", "leaky_relu", "linear", "log_softmax", "logsigmoid",
    "margin_ranking_loss", "max_pool1d", "max_pool2d", "max_pool3d", "mish", "mse_loss",
    "multi_margin_loss", "multilabel_margin_loss", "nll_loss", "normalize", "one_hot", "pad",
    "pairwise_distance", "pdist", "pixel_shuffle", "pixel_unshuffle", "poisson_nll_loss", "prelu",
    "relu", "relu6", "rms_norm", "scaled_dot_product_attention", "selu", "sigmoid", "silu",
    "smooth_l1_loss", "soft_margin_loss", "softmax", "softmin", "softplus", "softshrink",
    "softsign", "tanh", "tanhshrink", "threshold", "triplet_margin_loss",
    "triplet_margin_with_distance_loss", "unfold",
]
