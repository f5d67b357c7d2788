"""Reverse-mode differentiation: values that remember how they were made, rules, and the walk."""

from cldiff.tape import rules as rules  # Importing them registers them.
