"""A periodic method of moments for copper pixels on a grounded slab. Its output is simulated data.

Lengths are in mm, frequencies in GHz and impedances in units of that of free space; the time factor
is exp(+jwt). Axis 0 of a layout is x, along the incident electric field, and 1 is metal.
"""
