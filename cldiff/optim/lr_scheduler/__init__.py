"""Schedules for the learning rate. Call `step` after the optimizer's, outside `compile`."""

from cldiff.optim.lr_scheduler.base import LRScheduler as LRScheduler
from cldiff.optim.lr_scheduler.factors import ConstantLR as ConstantLR
from cldiff.optim.lr_scheduler.factors import ExponentialLR as ExponentialLR
from cldiff.optim.lr_scheduler.factors import LambdaLR as LambdaLR
from cldiff.optim.lr_scheduler.factors import LinearLR as LinearLR
from cldiff.optim.lr_scheduler.factors import MultiStepLR as MultiStepLR
from cldiff.optim.lr_scheduler.factors import StepLR as StepLR
from cldiff.optim.lr_scheduler.switching import ReduceLROnPlateau as ReduceLROnPlateau
from cldiff.optim.lr_scheduler.switching import SequentialLR as SequentialLR
from cldiff.optim.lr_scheduler.waves import CosineAnnealingLR as CosineAnnealingLR
from cldiff.optim.lr_scheduler.waves import (
    CosineAnnealingWarmRestarts as CosineAnnealingWarmRestarts,
)
from cldiff.optim.lr_scheduler.waves import OneCycleLR as OneCycleLR

# Scripts still derive their schedules from PyTorch's older name.
_LRScheduler = LRScheduler
