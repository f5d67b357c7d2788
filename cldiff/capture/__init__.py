"""`compile`: capture a function's launches once, and replay them."""

from cldiff.capture.compiled import compile

__all__ = ["compile"]
