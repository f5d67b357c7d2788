"""Optimizers, and schedules for their learning rates."""

from cldiff.optim import lr_scheduler
from cldiff.optim.adam import Adam, AdamW
from cldiff.optim.optimizer import Optimizer
from cldiff.optim.rms import Adadelta, RMSprop
from cldiff.optim.sgd import SGD

__all__ = ["SGD", "Adadelta", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
