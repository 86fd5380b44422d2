"""Options that make a command-line run take seconds."""

SMALL_RUN_OPTIONS = [
    *("--budget", "smoke", "--data.samples", "600", "--budget.trees", "5"),
    *("--budget.search.steps", "6", "--budget.trial.steps", "4", "--budget.training.steps", "30"),
]
