"""The interpreter of a GPU, where each work item follows the instructions by itself."""
