"""Tables that are already in Python."""
