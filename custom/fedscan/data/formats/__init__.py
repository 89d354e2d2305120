"""One reader for each kind of image file. `data/images.py` chooses among them."""
