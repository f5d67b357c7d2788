"""Results keep their operands' order of axes where PyTorch's do, so that the same views work."""

import pytest

import cldiff
from cldiff import nn
from cldiff.nn import functional as F

ACTIVATIONS = """celu dropout elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu
    logsigmoid mish relu relu6 selu sigmoid silu softplus softshrink softsign tanh tanhshrink"""
LOSSES = """binary_cross_entropy binary_cross_entropy_with_logits hinge_embedding_loss huber_loss
    kl_div l1_loss mse_loss poisson_nll_loss smooth_l1_loss soft_margin_loss"""
IMAGE_LAYERS = [
    *(nn.Conv2d(4, 4, 3), nn.ConvTranspose2d(4, 4, 3), nn.BatchNorm2d(4), nn.GroupNorm(2, 4)),
    *(nn.MaxPool2d(2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2), nn.AdaptiveMaxPool2d(2)),
    *(nn.Upsample(8), nn.ReflectionPad2d(1), nn.PixelUnshuffle(2), nn.Dropout2d(), nn.PReLU()),
]


@pytest.mark.parametrize("name", ACTIVATIONS.split())
def test_an_activation_keeps_the_order(name):
    assert getattr(F, name)(cldiff.zeros(2, 3).t()).t().view(-1).shape == (6,)


@pytest.mark.parametrize("name", LOSSES.split())
def test_a_loss_for_each_element_keeps_the_order(name):
    x = cldiff.zeros(2, 3).t()
    assert getattr(F, name)(x, x, reduction="none").stride() == (1, 3)


def test_a_leafs_gradient_has_its_order():
    x = cldiff.zeros(2, 3).t().requires_grad_()
    x.sum().backward()
    assert x.grad.stride() == (1, 3)


@pytest.mark.parametrize("layer", IMAGE_LAYERS, ids=lambda layer: type(layer).__name__)
def test_images_keep_their_format(layer):
    images = cldiff.zeros(2, 6, 6, 4).permute(0, 3, 1, 2)
    assert layer(images).is_contiguous(memory_format=cldiff.channels_last)
    assert layer(images.to(memory_format=cldiff.contiguous_format)).is_contiguous()


def test_one_turned_image_with_a_batch_axis_added_is_not_channels_last():
    image = cldiff.zeros(6, 6, 3, dtype=cldiff.uint8).permute(2, 0, 1).unsqueeze(0).float() / 255
    assert nn.Conv2d(3, 4, 3)(image).view(1, -1).shape == (1, 64)


def test_a_modules_format_reaches_only_its_images_and_volumes():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Linear(4, 2))
    model.to(dtype=cldiff.float32, memory_format=cldiff.channels_last)
    assert model[0].weight.stride() == (27, 1, 9, 3) and model[2].weight.is_contiguous()
    assert model[:2](cldiff.zeros(2, 3, 6, 6)).is_contiguous(memory_format=cldiff.channels_last)
    assert model.to(memory_format=cldiff.contiguous_format)[0].weight.is_contiguous()
    volumes = nn.Conv3d(2, 2, 2).to(memory_format=cldiff.channels_last_3d)
    assert volumes.weight.stride() == (16, 1, 8, 4, 2)
