"""The passes, each of which makes a program from another."""
