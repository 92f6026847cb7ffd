"""The loops over values that NumPy is too slow for, each compiled for this processor when it is first needed.

NumPy makes one pass and one temporary array for each operation, and converts 16-bit floats one value at a time.
A loop here does a job's whole arithmetic in vector registers. Each has a plain NumPy version that gives the same bytes.
That version is the reference in the tests, and it serves other processors, other types, and chunks that hold NaN.
"""
