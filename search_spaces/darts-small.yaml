# Normal, reduction, normal: enough for the mechanical benchmarks, and quick on a laptop.
name: darts
width: 8
depth: 3
