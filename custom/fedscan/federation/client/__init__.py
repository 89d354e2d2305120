"""A site's side of a study. `handlers` and `session` bring in PyTorch, so executors import them late."""
