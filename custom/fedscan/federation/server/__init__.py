"""The server's side of a study. Nothing here imports PyTorch."""
