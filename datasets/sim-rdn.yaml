# Simulated metasurfaces: every pixel a fair coin.
name: sim-rdn
