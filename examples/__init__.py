"""A package, so that each example has one name however it is run, as Numba's cache needs."""
