import json

import pytest
from paths import ROOT

from tilenas import InputError, Record

RELEASED_RUN = ROOT / "tests" / "stored" / "run-0.1.0"


def test_a_version_1_record_migrates_and_keeps_every_key(tmp_path):
    record = Record.load(RELEASED_RUN)
    record.save(tmp_path)
    released, migrated = (json.loads((run / "record.json").read_text()) for run in (RELEASED_RUN, tmp_path))
    assert (released.pop("version"), migrated["version"]) == (1, 2)
    released_task = released.pop("task")
    assert released.items() <= migrated.items()
    assert released_task.pop("grid").items() <= migrated["task"]["grid"].items()
    assert released_task.items() <= migrated["task"].items()
    assert Record.load(tmp_path) == record


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "has record format 99"),
        ({"seed": "one"}, "malformed.*seed"),
        ({"task": {}}, "complete"),
    ],
)
def test_an_unreadable_record_is_refused_with_its_cause(change, message, tmp_path):
    document = json.loads((RELEASED_RUN / "record.json").read_text())
    (tmp_path / "record.json").write_text(json.dumps(document | change))
    with pytest.raises(InputError, match=message):
        Record.load(tmp_path)
