"""Startup kits with safe settings, and the components that those settings install."""
