# The published searches: the standard budget with a shorter final training.
tasks: [{name: m2-ii}]
searches:
  - {max_parameters: 50000, control: true}
seeds: [0, 1, 2]
budget: {name: standard, training: {steps: 4000, multiply_adds: 1.4e+13, early_stopping: true}}
