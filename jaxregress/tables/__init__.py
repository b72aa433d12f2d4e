"""Files and frames as typed columns, by one interpreter.

`files` and `frames` give each column's cells as they come (`raw`). The `interpreter` decides what
they mean, and gives a `table` with its schema; later rows are read by that schema.
"""
