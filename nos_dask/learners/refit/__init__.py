"""The refit: least squares on a basis that a search builds from the controls, on many rows."""
