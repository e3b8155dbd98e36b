"""One file for each stage, in the order of chain.py."""
