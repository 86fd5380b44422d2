"""Reading labels that are not classes."""

import numpy as np
import pandas as pd
import pytest
import scipy.io

from tilenas import InputError, from_arrays, load_task

RNG = np.random.default_rng(0)
DESIGNS = RNG.integers(0, 2, (200, 4, 5)).astype(np.uint8)[:, :, :4]
MODULI = 1e10 * RNG.random((200, 2))
PIXELS = pd.DataFrame(DESIGNS.reshape(200, -1), columns=[f"p{index}" for index in range(16)])
FREQUENCIES = np.linspace(2, 12, 41)


def make_resonance(centre_ghz):
    return 1 / (1 + ((FREQUENCIES - centre_ghz) / 0.3) ** 2)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_format_gives_the_same_regression():
    table = PIXELS.assign(E1=MODULI[:, 0], E2=MODULI[:, 1])
    table.to_csv("a.csv", index=False)
    table.to_csv("comma.csv", index=False, sep=";", decimal=",")
    table.to_parquet("a.parquet")
    table.to_excel("a.xlsx", index=False)
    arrays = {"x": DESIGNS, "E1": MODULI[:, 0], "E2": MODULI[:, 1]}
    np.savez("a.npz", **arrays)
    scipy.io.savemat("a.mat", arrays)
    expected = from_arrays(DESIGNS, table[["E1", "E2"]])
    assert expected.target.output_names == ("E1", "E2") and expected.train.labels.shape == (140, 2)
    for name in ("a.csv", "comma.csv", "a.parquet", "a.xlsx", "a.npz", "a.mat"):
        assert load_task(name, {"labels": "E1,E2"}).hash == expected.hash, name


def test_a_continuous_response_without_a_cut_is_a_regression_and_its_heading_gives_the_unit():
    PIXELS.assign(**{"E1 (Pa)": MODULI[:, 0]}).to_csv("a.csv", index=False)
    task = load_task("a.csv")
    assert (task.target.kind, task.target.description, task.test.labels.shape) == (
        "regression",
        "E1 (Pa)",
        (30,),
    )
    assert load_task("a.csv", {"quantiles": [0.5]}).target.kind == "classification"
    assert from_arrays(DESIGNS, np.arange(200) % 3).target.kind == "classification"
    assert from_arrays(DESIGNS, np.arange(200) % 3, target="regression").target.kind == "regression"


def test_the_scaling_comes_from_the_training_rows_alone():
    split = np.arange(200) % 3
    task = from_arrays(DESIGNS, MODULI[:, 0] + 1e12 * (split > 0), split=split)
    assert task.target.scaling.center == pytest.approx((task.train.labels.mean(),))


def test_a_spectrum_keeps_the_order_and_the_unit_of_the_file():
    centres = RNG.uniform(3, 11, (200, 1))
    decibels = 20 * np.log10(1 - 0.9 * make_resonance(centres))[:, ::-1]
    options = {
        "spectrum": "reflection",
        "frequencies": [12e9, 2e9],
        "thresholds": [7e9],
        "split": np.arange(200) % 3,
    }
    task, classes = (from_arrays(DESIGNS, decibels, target=kind, **options) for kind in ("regression", None))
    target = task.target
    assert (target.unit, target.frequencies[0], target.has_dips) == ("dB", 12, True)
    np.testing.assert_allclose(task.test.labels, decibels[2::3], rtol=1e-6)
    assert np.array_equal(target.find_peaks(task.test.labels) < target.peak_cuts[0], classes.test.labels)


def test_each_band_with_a_prominent_peak_gets_a_label():
    heights = RNG.choice([0.02, 0.5], (200, 1))
    spectra = make_resonance(3.5) + heights * make_resonance(9.5)
    task = from_arrays(
        DESIGNS,
        spectra,
        target="multilabel",
        frequencies=[2, 12],
        thresholds=[5, 8],
        split=np.arange(200) % 3,
    )
    assert task.target.names == ("peak below 5 GHz", "peak 5 to 8 GHz", "peak from 8 GHz")
    assert task.test.labels.tolist() == [[1, 0, int(height > 0.1)] for height in heights[2::3, 0]]


def test_lists_of_labels_equal_their_indicator_columns():
    indicators = pd.DataFrame(RNG.integers(0, 2, (200, 2)), columns=["auxetic", "soft"])
    lists = ["; ".join(indicators.columns[row == 1]) for row in indicators.to_numpy()]
    assert (
        len({from_arrays(DESIGNS, labels, target="multilabel").hash for labels in (indicators, lists)}) == 1
    )


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (
            np.where(np.arange(200)[:, None] == 17, np.nan, MODULI),
            {},
            "row 17 of labels .* has the label nan",
        ),
        (np.ones(200), {"target": "regression"}, "constant"),
        (np.array(["1.5", "soft"] * 100), {"target": "regression"}, "row 1 .* 'soft'"),
        (MODULI[:, 0], {"target": "classification"}, "continuous response"),
        (MODULI[:, 0], {"target": "regression", "quantiles": [0.5]}, "do not go with regression"),
        (MODULI, {"target": "multilabel"}, "expected 0 or 1"),
        (DESIGNS[:, 0], {}, "add --data.target multilabel"),
        (MODULI, {"units": ["Pa"] * 3}, "one for each of the 2 outputs"),
    ],
)
def test_unusable_labels_are_refused_with_their_cause(labels, options, message):
    with pytest.raises(InputError, match=message):
        from_arrays(DESIGNS, labels, **options)
