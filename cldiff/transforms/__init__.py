"""Functions of values as graphs that can be kept, differentiated and called."""
