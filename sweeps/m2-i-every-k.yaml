# The architecture that was found at k = 5, trained at each size. From k = 6 class C is rare, so more is drawn.
tasks:
  - {name: m2-i, k: {each: [3, 4, 5]}}
  - {name: m2-i, k: {each: [6, 7, 8]}, min_compatible: 5000}
models: [m2-i-standard]
seeds: [1]
budget: {name: standard, training: {steps: 4000, multiply_adds: 1.4e+13, early_stopping: true}}
