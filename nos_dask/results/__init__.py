"""Results: the object, its tables, plots and report, and the run record."""
