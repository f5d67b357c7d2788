"""Reverse-mode differentiation: values that remember how they were made, rules, and the walk."""

from cldiff.tape import primitives as primitives  # Importing them declares them.
