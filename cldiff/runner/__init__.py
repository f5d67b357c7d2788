"""Running code that was written for PyTorch, unedited."""

from cldiff.runner.standing_in import stand_in_for_torch

__all__ = ["stand_in_for_torch"]
