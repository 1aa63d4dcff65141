"""Arrays in, arrays out. Each backend has the same modules and functions.

Kernels trust shapes, dtypes and devices, which :mod:`..ops` has checked.
"""
