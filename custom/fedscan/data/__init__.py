"""Cases, and how they are read, grouped and split."""
