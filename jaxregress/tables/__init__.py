"""Files and frames as typed columns, and tables written back to files."""
