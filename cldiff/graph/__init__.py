"""What to compute: lazy nodes, and views as exact integer index maps."""
