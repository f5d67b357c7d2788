"""`compile`: capture a function's launches once, and replay them."""

from cldiff.capture.compiled import CompileWarning, compile

__all__ = ["CompileWarning", "compile"]
