"""One module for each command of `duskdet`."""
