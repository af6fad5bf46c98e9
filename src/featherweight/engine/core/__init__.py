"""Numbers and plain data, in NumPy: nothing here knows a framework."""
