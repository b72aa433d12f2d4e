"""Compiled training: one gradient step, the loop around it, single runs and sweeps."""
