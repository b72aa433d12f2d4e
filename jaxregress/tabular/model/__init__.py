"""What a fitted model computes. It needs only NumPy; `compiled` speeds up many rows.

Every number that shapes a prediction is a field of some record here, and so is saved with it.
"""
