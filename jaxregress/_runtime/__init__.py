"""How work gets run: padding and tiling, devices and threads, random bits, files and progress.

`arrays`, `files`, `progress`, `startup` and `threads` do not import JAX.
"""
