"""The loop nests. Each template fills in a draft and returns its number of work groups."""
