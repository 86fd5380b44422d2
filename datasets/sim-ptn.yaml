# Simulated metasurfaces: many small shapes.
name: sim-ptn
