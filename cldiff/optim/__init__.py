"""Optimizers, and schedules for their learning rates."""

from cldiff.optim import lr_scheduler, swa_utils
from cldiff.optim.adam import Adam, AdamW
from cldiff.optim.adam_variants import Adamax, NAdam, RAdam
from cldiff.optim.classic import ASGD, Adagrad, Rprop
from cldiff.optim.lbfgs import LBFGS
from cldiff.optim.matrices import Adafactor, Muon
from cldiff.optim.optimizer import Optimizer
from cldiff.optim.rms import Adadelta, RMSprop
from cldiff.optim.sgd import SGD
from cldiff.optim.sparse_adam import SparseAdam

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "lr_scheduler",
    "swa_utils",
]
