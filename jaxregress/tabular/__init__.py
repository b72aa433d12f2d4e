"""From a table to calibrated predictive distributions. `estimator` ties the modules together."""
