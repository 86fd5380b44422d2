# As its hidden layer widens, the paper's network closes the gap in beta sooner than the gap in alpha.
tasks:
  - {name: m2-i, samples: 1000000}
models:
  - name: m2-cnn-i
    hidden: {each: [10, 16, 24, 30, 40]}
    # As in the paper, the network learns only the label and sees a cell one way round.
    extra_targets: false
    average_views: false
    optimizer: adamw
    learning_rates: [0.015]
budget: {name: quick, baseline: {steps: 6000, multiply_adds: 3.0e+12, epochs: 60, early_stopping: true}}
probe_walks: 2000
