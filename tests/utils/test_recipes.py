import subprocess
import sys

import numpy as np
import pytest
from paths import ROOT

from tilenas.baselines import BASELINES
from tilenas.core.budget import BUDGETS, get_budget
from tilenas.datasets import TASKS, load_task
from tilenas.nas import STRATEGIES
from tilenas.search_spaces import SPACES
from tilenas.utils.errors import InputError
from tilenas.utils.recipes import check_settings, convert_setting, read_recipe

REGISTRIES = {"datasets": TASKS, "search_spaces": SPACES, "nas": STRATEGIES, "baselines": BASELINES}
RECIPES = [path for directory in REGISTRIES for path in sorted((ROOT / directory).iterdir())]


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_recipe_loads(path):
    registry, settings = REGISTRIES[path.parent.name], read_recipe(path)
    name = settings.pop("name")
    checked = check_settings(registry[name], settings, name)
    assert checked.keys() == settings.keys()
    if registry is not TASKS:
        instance, _ = registry.create(path)
        assert {key: getattr(instance, key) for key in checked} == checked


def test_given_settings_override_a_recipes():
    strategy, settings = STRATEGIES.create({"name": str(ROOT / "nas/sutd.yaml"), "epochs": "2"})
    assert (strategy.rate, strategy.epochs, settings["name"]) == (1.0, 2, "gaea")


def test_a_part_of_a_budget_can_be_changed():
    budget = get_budget({"name": "quick", "training.steps": "7", "search": {"epochs": 1}, "candidates": "5"})
    assert (budget.training.steps, budget.search.epochs, budget.candidates) == (7, 1, 5)
    assert (budget.trial, budget.search.steps) == (BUDGETS["quick"].trial, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name: gaea\nrat: 1", "did you mean rate"),
        ("name: gaea\nrate: fast", "rate must be float, got 'fast'"),
        ("name: gaea\nrate: -1", "rate must be positive"),
        ("rate: 1", "needs a line such as 'name"),
        ("name: [", "not valid YAML"),
        ("name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("name: gaea\nrate: 2020-13-01", "not valid YAML"),
        ("name: gaea\nrate: &a [*a]", "refers to itself"),
        ("", "must hold lines"),
    ],
)
def test_a_bad_recipe_gets_one_line(text, cause, tmp_path):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        STRATEGIES.create(tmp_path / "recipe.yaml")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("value", "hint", "expected"),
    [
        ("1e5", int, 100_000),
        (1e5, int | None, 100_000),
        ("2.5e3", int, 2500),
        (str(2**53 + 1), int, 2**53 + 1),
        ("1e3,2e3", int | list[int], [1000, 2000]),
        ("[1e3, 2e3]", list[int], [1000, 2000]),
        ("1e3", list[int], [1000]),
        (np.int64(3), int, 3),
        (np.float32(0.5), float, 0.5),
        (np.bool_(True), bool, True),
        ([np.int32(8), 8], list[int], [8, 8]),
        (np.array([2, 12]), list[float] | str, [2.0, 12.0]),
        ({"width": np.int64(4)}, dict[str, int], {"width": 4}),
        ("2,12", list[float] | str | None, [2.0, 12.0]),
        ("2e9, 1.2e10", list[float] | str | None, [2e9, 1.2e10]),
        ("f,2.csv", list[float] | str | None, "f,2.csv"),
        ("1e5", str | None, "1e5"),
    ],
)
def test_numbers_are_converted_to_the_builtin_type_of_the_setting(value, hint, expected):
    assert repr(convert_setting(value, hint, "setting")) == repr(expected)


@pytest.mark.parametrize("value", ["1.5", "1e-1", "1e999", "nan", 2.5, np.float64(2.5), True])
def test_an_integer_setting_is_never_rounded(value):
    with pytest.raises(InputError, match="samples must be int"):
        convert_setting(value, int, "samples")


def test_an_integer_in_a_recipe_may_have_an_exponent(tmp_path):
    (tmp_path / "task.yaml").write_text("name: m2-ii\nsamples: 6e2")
    assert load_task(tmp_path / "task.yaml").source["samples"] == 600


def make_alias_chain(first, template):
    """A YAML list of ten anchors, each of which refers nine times to the previous one."""
    levels = (f"&a{level + 1} " + template % ",".join([f"*a{level}"] * 9) for level in range(9))
    return f"[&a0 {first}, {', '.join(levels)}]"


NESTED = "[" * 5000 + "]" * 5000
ALIASES = make_alias_chain("[1,1,1]", "[%s]")
GRID = ", ".join(f"setting{index}: {{each: [1, 2]}}" for index in range(40))
RUN_RECIPE = ["run", "recipe.yaml"]
OVERSIZED_INPUTS = {
    "nested": (RUN_RECIPE, f"name: m1\nseed: {NESTED}"),
    "nested in a string": (RUN_RECIPE, f"name: m1\nseed: ['{NESTED}']"),
    "aliases": (RUN_RECIPE, f"name: m1\nseed: {ALIASES}"),
    "merge keys": (RUN_RECIPE, f"name: m1\nseed: {make_alias_chain('{a: 1}', '{<<: [%s]}')}"),
    "integer key": (RUN_RECIPE, "name: m1\n1: 2"),
    "long file": (RUN_RECIPE, "name: m1\nseed: [" + "1," * 1_000_000 + "]"),
    "nested option": (["run", "m1", "--data.shape", NESTED], ""),
    "aliases in an option": (["sweep", "recipe.yaml", "--workers", ALIASES], ""),
    "nested sweep": (["sweep", "recipe.yaml"], f"tasks: {NESTED}"),
    "sweep grid": (["sweep", "recipe.yaml"], f"tasks: [m1]\nmodels: [{{name: mlp, {GRID}}}]"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=() if case in ("nested", "aliases", "sweep grid") else pytest.mark.slow)
        for case in OVERSIZED_INPUTS
    ],
)
def test_oversized_input_is_rejected_within_5_cpu_seconds_and_6_gb(case, tmp_path):
    arguments, text = OVERSIZED_INPUTS[case]
    (tmp_path / "recipe.yaml").write_text(text)
    program = (
        "import resource as r; r.setrlimit(r.RLIMIT_AS, (6 * 10**9,) * 2); r.setrlimit(r.RLIMIT_CPU, (5, 5));"
        "import tilenas.cli; raise SystemExit(tilenas.cli.main())"
    )
    command = [sys.executable, "-c", program, *arguments]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert completed.returncode == 1
    (line,) = completed.stderr.splitlines()
    assert "docs/limits.md" in line and len(line) < 200


def test_ordinary_aliases_are_read(tmp_path):
    (tmp_path / "recipe.yaml").write_text(
        "name: quick\nsearch: &stage {steps: 7}\ntrial: {<<: *stage, epochs: 2}"
    )
    assert read_recipe(tmp_path / "recipe.yaml")["trial"] == {"steps": 7, "epochs": 2}
