"""What every row shares: declaring, timing, building and reporting."""
