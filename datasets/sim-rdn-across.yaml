# A threshold at which all four simulated families have both classes, for scoring one on another.
name: sim-rdn
thresholds: [11.2]
