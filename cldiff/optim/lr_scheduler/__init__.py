"""Schedules for the learning rate. Call `step` after the optimizer's, outside `compile`."""

from cldiff.optim.lr_scheduler.base import LRScheduler
from cldiff.optim.lr_scheduler.factors import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiStepLR,
    StepLR,
)
from cldiff.optim.lr_scheduler.switching import ReduceLROnPlateau, SequentialLR
from cldiff.optim.lr_scheduler.waves import (
    CosineAnnealingLR,
    CosineAnnealingWarmRestarts,
    OneCycleLR,
)

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

# Scripts still derive their schedules from PyTorch's older name.
_LRScheduler = LRScheduler
