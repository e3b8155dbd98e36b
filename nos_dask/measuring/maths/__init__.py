"""The statistics of measuring, on arrays in memory."""
