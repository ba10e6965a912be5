"""A program as text and as a picture."""
