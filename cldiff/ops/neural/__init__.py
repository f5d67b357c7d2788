"""The operations that networks spend their time in."""
