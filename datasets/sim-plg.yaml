# Simulated metasurfaces: one filled polygon.
name: sim-plg
