"""Word count, written once for each system that is compared."""
