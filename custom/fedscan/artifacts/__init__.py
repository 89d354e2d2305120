"""What fedscan stores: models, results and checkpoints."""
