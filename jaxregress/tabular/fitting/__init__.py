"""From a table to a trained, calibrated ensemble. `selection.fit_ensemble` has the steps."""
