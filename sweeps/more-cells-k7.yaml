# At k = 7 class C is so rare that the number of labelled cells limits the paper's network.
tasks:
  - {name: m2-i, k: 7, samples: {each: [250000, 500000, 1000000]}}
models:
  - name: m2-cnn-i
    extra_targets: false
    average_views: false
    optimizer: adamw
    learning_rates: [0.015]
budget: {name: quick, baseline: {steps: 6000, multiply_adds: 3.0e+12, epochs: 60, early_stopping: true}}
# The test splits differ and hold few C cells. The probe draws a thousand fresh ones for each run.
probe_walks: 1000
