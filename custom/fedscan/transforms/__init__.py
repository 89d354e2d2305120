"""The MONAI transforms between a file and a network."""
