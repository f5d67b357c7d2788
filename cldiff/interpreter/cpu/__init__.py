"""The interpreter of a processor, whose registers are whole vectors."""
