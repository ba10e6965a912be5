"""One module for each group of rows, found by its GROUP.

Rows import their peers and fastdispatch inside their functions, so that --only loads no more than
it needs, and a subprocess holds no more than its side.
"""
