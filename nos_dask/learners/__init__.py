"""Nuisance learners: how they are fitted, the plain data they become, and fast prediction."""
