# M1 and the three other simulated families, with the baselines of the quick budget.
tasks: [m1, sim-plg, sim-plr, sim-ptn]
searches:
  - {space: lattice}
models: [majority, forest, boosted-trees, svm-linear, mlp]
budget: quick
