"""Encrypted sums, and the key that sites agree on."""
