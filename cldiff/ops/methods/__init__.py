"""The parts of the Tensor class, which list the operations as its methods."""
