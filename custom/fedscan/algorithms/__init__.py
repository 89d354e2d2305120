"""Arithmetic that knows nothing of networks or NVFlare."""
