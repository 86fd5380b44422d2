import re
import shlex
import subprocess
import sys

import pytest
from paths import ROOT

from tilenas.core.record import load_records


@pytest.mark.slow
def test_the_page_runs_as_written(tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL))
    (tmp_path / "my_parts.py").write_text(blocks["python"])
    subprocess.run([sys.executable, "-m", *shlex.split(blocks["sh"])], cwd=tmp_path, check=True)
    records = {record.model: record for record in load_records(tmp_path).values()}
    assert set(records) == {"dense/sign-gaea", "linear", "extra-trees"}
    searched = records["dense/sign-gaea"]
    assert "dense_3x3" in {
        edge.operation for node in searched.genotype.cells["normal"].nodes for edge in node
    }
    assert records["linear"].parameters == 2 * 30 + 2
