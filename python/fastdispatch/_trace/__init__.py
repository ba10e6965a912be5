"""Tracing a function into a graph of op calls, and what can be done with one."""
