"""The typed study and site files."""
