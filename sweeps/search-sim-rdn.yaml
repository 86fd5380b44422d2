# The published searches: the standard budget with a shorter final training.
tasks: [{name: sim-rdn}]
searches:
  - {max_parameters: 115000, control: true}
seeds: [0, 1, 2]
budget: {name: standard, training: {steps: 30000, multiply_adds: 3.0e+13, early_stopping: true}}
