"""Schedules for the learning rate. Call `step` after the optimizer's, outside `compile`."""

from cldiff.optim.lr_scheduler.base import LRScheduler
from cldiff.optim.lr_scheduler.cycles import CyclicLR
from cldiff.optim.lr_scheduler.factors import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from cldiff.optim.lr_scheduler.switching import ChainedScheduler, ReduceLROnPlateau, SequentialLR
from cldiff.optim.lr_scheduler.waves import (
    CosineAnnealingLR,
    CosineAnnealingWarmRestarts,
    OneCycleLR,
)

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

# Scripts still derive their schedules from PyTorch's older name.
_LRScheduler = LRScheduler
