"""What `fastdispatch.testing.opcheck` is built from."""
