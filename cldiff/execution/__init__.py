"""Running graphs: the plan cache, the executor, and who may overwrite a buffer."""
