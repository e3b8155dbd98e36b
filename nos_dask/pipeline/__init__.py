"""The stages of an analysis, on Dask, and the one chain that calls them."""
