"""One reader for each kind of data. base.py says what a reader offers; registry.py names them."""
