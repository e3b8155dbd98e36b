"""Simulated designs, the baselines that the paper compares with, and Monte Carlo studies."""
