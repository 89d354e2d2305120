"""Measures fedscan beside what it replaces. `make benchmark` runs it."""
