"""Checks of torch's tensors, and the bridge to its custom ops."""
