"""The tasks that Dask runs for an op."""
