"""Special functions, as formulas of a fixed length in the elementwise primitives."""
