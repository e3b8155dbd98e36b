"""CSV and TSV: the dialect, the cells' types and rows of totals."""
