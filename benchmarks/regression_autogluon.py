"""AutoGluon's side of regression.py: its default preset on one core. It imports nothing of tilenas."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from autogluon.tabular import TabularPredictor

data_file, result_file, model_directory = sys.argv[1:]
arrays = np.load(data_file)
table = pd.DataFrame(arrays["designs"].reshape(len(arrays["y"]), -1)).add_prefix("p").assign(y=arrays["y"])
train, validation, test = (
    table[np.char.startswith(arrays["split"], name)] for name in ("train", "val", "test")
)
start_time = time.process_time()
predictor = TabularPredictor("y", problem_type="regression", path=model_directory, verbosity=0)
predictor.fit(train, tuning_data=validation, num_cpus=1)
seconds = time.process_time() - start_time
error = ((predictor.predict(test) - test["y"]) ** 2).mean() / test["y"].var(ddof=0)
result = {"error": float(error), "seconds": seconds, "models": predictor.model_names()}
Path(result_file).write_text(json.dumps(result))
