"""Hospitals train one imaging model together without moving an image."""

__version__ = "0.2.0"
