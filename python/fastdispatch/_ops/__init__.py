"""Ops, their kernels and modes, and the registry that holds them."""
