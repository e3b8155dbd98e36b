"""Choosing the rows whose outcome to measure, and estimating from their labels.

Start reading at chain.py. The statistics are in maths/, which knows no Dask.
"""
