"""From a table to calibrated predictive distributions. `regressor` ties the modules together."""
