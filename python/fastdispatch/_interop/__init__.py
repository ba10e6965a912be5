"""One folder for each framework. None is imported until it is needed."""
