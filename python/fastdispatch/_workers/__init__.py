"""What another process needs to run a call as its caller would."""
