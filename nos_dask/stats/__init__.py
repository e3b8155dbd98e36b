"""The statistics, in NumPy and SciPy alone. Arrays of rows keep the rows on the last axis."""
