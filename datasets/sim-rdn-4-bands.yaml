# Four classes of about equal size, by the highest peak's frequency in GHz.
name: sim-rdn
thresholds: [7.2, 8.53, 10.25]
