"""Users' tables, as spreadsheets and scripts save them."""

import re
import unicodedata

import numpy as np
import pandas as pd
import pytest

from tilenas.datasets import load_task
from tilenas.datasets.user.readers import tables
from tilenas.datasets.user.tasks import from_arrays
from tilenas.utils.errors import InputError

RNG = np.random.default_rng(1)
ROWS = 120  # more than the reader samples
BINARY = RNG.integers(2, size=(ROWS, 16))
GREY = RNG.normal(size=(ROWS, 16)).round(3)
NUMBERS = np.arange(ROWS) % 3
TEXT_LABELS = np.array(["auxetic", "soft", "très dur"])[NUMBERS]
DIGITS = ["".join(map(str, row)) for row in BINARY]


def build_frame(pixels, labels=TEXT_LABELS):
    return pd.DataFrame(pixels).add_prefix("p").assign(stiffness=labels)


TABLES = {
    "binary": (build_frame(BINARY), BINARY),
    "grey": (build_frame(GREY), GREY),
    "digits": (pd.DataFrame({"cell": DIGITS, "stiffness": TEXT_LABELS}), BINARY),
}


def format_csv(table, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def insert_after_header(text, line):
    return text.replace("\n", f"\n{line}\n", 1)


DIALECTS = {
    "clean": format_csv,
    "semicolons-decimal-comma": lambda t: format_csv(t, sep=";", decimal=","),
    "quoted-decimal-comma": lambda t: format_csv(t, decimal=","),
    "tabs": lambda t: format_csv(t, sep="\t"),
    "spaces": lambda t: format_csv(t, sep=" ").replace("\n", " \r\n"),
    "spaces-decimal-comma": lambda t: format_csv(t, sep=" ", decimal=","),
    "quote-all": lambda t: format_csv(t, quoting=1),
    "byte-order-mark": lambda t: format_csv(t, lineterminator="\r\n").encode("utf-8-sig"),
    "unicode-text": lambda t: format_csv(t, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "old-mac": lambda t: unicodedata.normalize("NFD", format_csv(t, lineterminator="\r")),
    "no-header": lambda t: format_csv(t, header=False),
    "index": lambda t: format_csv(t, index=True),
    "index-no-header": lambda t: format_csv(t, index=True, header=False),
    "comment-header": lambda t: "# " + format_csv(t, sep=" "),
    "reversed-columns": lambda t: format_csv(t[t.columns[::-1]]),
    "padded": lambda t: format_csv(t).replace(",", " , "),
    "trailing-separators": lambda t: format_csv(t).replace("\n", ",,\n") + ",,,\n\n",
    "blank-rows": lambda t: insert_after_header(format_csv(t), "  \n"),
    "title": lambda t: "Study 7" + "," * (t.shape[1] - 1) + "\n\n" + format_csv(t),
    "separator-line": lambda t: "sep=;\n" + format_csv(t, sep=";"),
    "units": lambda t: insert_after_header(format_csv(t), ",".join(["mm"] * t.shape[1])),
    "no-units": lambda t: insert_after_header(format_csv(t), ",".join("-" * t.shape[1])),
    "joined-files": lambda t: format_csv(t[:70]) + format_csv(t[70:]),
    "exponents": lambda t: format_csv(t, float_format="%.4E"),
}


@pytest.fixture
def load_text(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "CELLS_PER_BLOCK", 4000)

    def load_text(text, **options):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_task(tmp_path / "t.csv", options)

    return load_text


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_hash_of_the_arrays(load_text, kind, dialect):
    table, pixels = TABLES[kind]
    assert load_text(DIALECTS[dialect](table)).hash == from_arrays(pixels, TEXT_LABELS).hash


@pytest.mark.parametrize(
    "text",
    [
        format_csv(pd.DataFrame(np.c_[BINARY, NUMBERS]), header=False),
        format_csv(pd.DataFrame(np.c_[NUMBERS, BINARY]), header=False),
        format_csv(pd.DataFrame(np.c_[BINARY, NUMBERS]), index=True),
        format_csv(pd.DataFrame(np.c_[BINARY, np.eye(3)[NUMBERS]]), header=False, sep=" "),
        format_csv(pd.DataFrame(BINARY).assign(label=NUMBERS, notes="checked")),
        format_csv(pd.DataFrame(BINARY == 1).add_prefix("p").assign(y=NUMBERS * 1.0)).upper(),
        format_csv(pd.get_dummies(build_frame(BINARY, NUMBERS), columns=["stiffness"])),
        format_csv(
            pd.DataFrame({"id": range(ROWS), "y": NUMBERS, "design": [f'="{row}"' for row in DIGITS]})
        ),
    ],
    ids=["last", "first", "numbered-header", "one-hot", "notes", "true-false", "dummies", "guarded-digits"],
)
def test_the_labels_are_found_without_an_option(load_text, text):
    assert load_text(text).hash == from_arrays(BINARY, NUMBERS).hash


def test_one_hot_columns_name_their_classes(load_text):
    assert (
        load_text(format_csv(pd.get_dummies(build_frame(BINARY)))).hash
        == from_arrays(BINARY, TEXT_LABELS).hash
    )


def test_a_shape_comes_from_the_option_or_from_the_column_names(load_text):
    expected = from_arrays(BINARY[:, :15].reshape(-1, 3, 5), TEXT_LABELS).hash
    table = build_frame(BINARY[:, :15])
    assert load_text(format_csv(table), shape=[3, 5]).hash == expected
    table.columns = [f"r{row}c{column}" for row in range(3) for column in range(5)] + ["y"]
    assert load_text(format_csv(table)).hash == expected


def test_columns_are_chosen_by_name_pattern_number_or_range(load_text):
    text = format_csv(build_frame(BINARY).assign(E=GREY[:, 0], G=GREY[:, 1]))
    expected = from_arrays(BINARY, GREY[:, 1], quantiles=[0.5]).hash
    for choice in ({"labels": "g"}, {"labels": "-1", "designs": "p*"}, {"labels": "17:", "column": 1}):
        assert load_text(text, quantiles=[0.5], **choice).hash == expected


def test_a_digit_string_may_hold_a_large_grid(load_text):
    large = RNG.integers(2, size=(9, 100 * 100))
    text = "".join(f"{''.join(map(str, row))} {label}\n" for row, label in zip(large, NUMBERS, strict=False))
    assert load_text(text).hash == from_arrays(large, NUMBERS[:9]).hash


def test_a_split_column_is_kept(load_text):
    task = load_text(
        format_csv(build_frame(BINARY).assign(used_for=np.repeat(["train", "Val", "TEST"], [90, 15, 15])))
    )
    assert np.array_equal(task.test.designs.reshape(15, 16), BINARY[105:])


def test_a_legacy_encoding_requires_the_encoding_option(load_text):
    text = format_csv(build_frame(BINARY)).encode("cp1252")
    with pytest.raises(InputError, match=r"--data\.encoding cp1252"):
        load_text(text)
    assert load_text(text, encoding="cp1252").hash == from_arrays(BINARY, TEXT_LABELS).hash


def test_an_ambiguous_comma_requires_the_decimal_option(load_text):
    response = 1 + np.arange(ROWS) / 1000
    text = format_csv(build_frame(BINARY, response), sep=";", decimal=",", float_format="%.3f")
    with pytest.raises(InputError, match="decimals or thousands"):
        load_text(text, thresholds=[1.05])
    expected = from_arrays(BINARY, response, thresholds=[1.05]).hash
    assert load_text(text, thresholds=[1.05], decimal="comma").hash == expected


@pytest.mark.parametrize(("group", "mark"), [(",", "."), (".", ","), ("\xa0", ","), ("'", ".")])
def test_thousands_may_be_grouped(load_text, group, mark):
    response = np.arange(ROWS) * 987.5 - 5000
    cells = [f"{value:,.1f}".translate({ord(","): group, ord("."): mark}) for value in response]
    expected = from_arrays(BINARY, response, quantiles=[0.5]).hash
    assert load_text(format_csv(build_frame(BINARY, cells), sep=";"), quantiles=[0.5]).hash == expected


def edit_line(table, line, pattern, replacement, **options):
    lines = format_csv(table, **options).split("\n")
    lines[line - 1] = re.sub(pattern, replacement, lines[line - 1], count=1)
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (edit_line(build_frame(BINARY), 2, "^.", ""), "line 2 .* no value in column p0"),
        (edit_line(build_frame(BINARY), 1, "^.", "#REF!", header=False), "line 1 .* no value in column 0"),
        (edit_line(build_frame(BINARY), 115, "^.", "NaN"), r"line 115 .* nan in cell \(0, 0\)"),
        (edit_line(build_frame(BINARY), 115, "^.", "about 1"), "line 115 .* 'about 1' in column p0"),
        (edit_line(build_frame(BINARY), 115, "^.", '"0,5"'), "line 115 .* --data.decimal"),
        (
            edit_line(build_frame(GREY), 9, "^[^;]*", "0.5", sep=";", decimal=","),
            "line 9 .* with a decimal comma",
        ),
        (edit_line(build_frame(BINARY), 9, "^..", ""), "line 9 .* ragged: it has 16 cells, not 17"),
        (edit_line(build_frame(BINARY), 1, ",.*", "", header=False), "line 1 .* ragged"),
        (edit_line(build_frame(BINARY), 9, "$", ",1"), "line 9 .* ragged: it has 18 cells"),
        (edit_line(build_frame(BINARY), 9, "[^,]*$", ""), "line 9 .* no label"),
        (edit_line(build_frame(BINARY), 9, "[^,]*$", "#N/A"), "line 9 .* no label"),
        (edit_line(build_frame(BINARY), 9, "[^,]*$", "sfot"), "class 'sfot' .*line 9"),
        (edit_line(TABLES["digits"][0], 9, "^.", ""), "line 9 .* not 16 digits.*leading zeros"),
        (edit_line(TABLES["digits"][0], 9, r"^\d+", "1.01E+15"), "line 9 .* not 16 digits"),
        (format_csv(build_frame(BINARY))[:-20], "line 121 .* truncated"),
        (format_csv(pd.DataFrame(np.c_[np.arange(ROWS) // 105, BINARY]), header=False), "rows sorted by it"),
        (format_csv(build_frame(BINARY)[:0]), "no rows of numbers"),
        ("\n \n", "is empty"),
        (
            format_csv(build_frame(BINARY).assign(E=1)),
            "columns are p0 to p15, stiffness, E; add --data.labels",
        ),
        (format_csv(build_frame(BINARY).drop(columns="stiffness")), "--data.labels"),
        (format_csv(build_frame(BINARY[:, :15])), "15 values.*--data.shape"),
    ],
    ids=lambda value: value if len(value) < 70 else "",
)
def test_invalid_input_raises_a_one_line_error(load_text, text, message):
    with pytest.raises(InputError, match=message) as caught:
        load_text(text)
    assert "\n" not in str(caught.value)
