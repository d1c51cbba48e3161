"""What the method `semantic` adds to the first two parts."""
