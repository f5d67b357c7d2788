"""New tensors: from data, from a rule, or at random."""
