"""Making an op from a Python function and its annotations."""
