"""Local training: the Lightning Trainer that sites and baselines share, and its callbacks."""
