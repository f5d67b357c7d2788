"""Everyday scripts with no `compile`, each run unedited by cldiff and by PyTorch."""
