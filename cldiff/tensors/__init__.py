"""What makes immutable values behave as PyTorch's tensors: storage, aliases and writes."""
