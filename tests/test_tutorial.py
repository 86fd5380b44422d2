import re
import shlex

from paths import ROOT

from tilenas.cli import main
from tilenas.core.record import load_records

TUTORIAL = ROOT / "docs" / "tutorial.md"


def test_the_tutorial_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", TUTORIAL.read_text("utf-8"), re.S | re.M):
        if language == "python":
            exec(code, names)
            continue
        for program, *words in map(shlex.split, code.splitlines()):
            assert program == "tilenas" and main(words) == 0

    assert len(names["predicted"]) == 20
    [searched] = [record for record in load_records("runs").values() if record.searched]
    assert searched.views == 4 and searched.test.r2 > 0.7
    [fine_tuned] = load_records("class-runs").values()
    assert fine_tuned.ancestors and fine_tuned.test.balanced_accuracy > 0.7
    [carried] = load_records("other-runs").values()
    assert carried.genotype == searched.genotype
