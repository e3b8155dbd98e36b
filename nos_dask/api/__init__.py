"""What `import nos_dask` offers. The command line and the flows are built on the same calls."""
