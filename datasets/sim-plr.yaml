# Simulated metasurfaces: one polygonal ring.
name: sim-plr
