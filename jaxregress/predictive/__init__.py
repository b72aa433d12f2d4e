"""Predictive distributions, and how their variance and shape are fitted to held-out errors.

All of it is NumPy and SciPy.
"""
