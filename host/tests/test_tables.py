"""CSV and TSV files, as people and instruments save them."""

import csv
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lightloop as ll
from lightloop.data.readers import common, sheet
from lightloop.data.sets import load_samples, read_arrays

NAMES = "power,phase,label\n"
ROWS = "0.5,-1.25,cat\n1234.75,3,007\n2e-3,+4.5,dög\n7,0.125,cat\n"
CLEAN = NAMES + ROWS
X = [[0.5, -1.25], [1234.75, 3], [0.002, 4.5], [7, 0.125]]
Y = ["cat", "007", "dög", "cat"]


@pytest.fixture
def table(tmp_path):
    def write(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def first_column(name, cells):
    return "".join(map("{},{}".format, [name, *cells], CLEAN.splitlines(keepends=True)))


SAVED = {
    "clean": CLEAN,
    "German Excel": CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).replace(".", ","),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "a title in another encoding": "Bench 3; 25 °C\n".encode("cp1252") + CLEAN.encode(),
    "old Mac": CLEAN.replace("\n", "\r").rstrip(),
    "decomposed accents": CLEAN.replace("ö", "o\N{COMBINING DIAERESIS}"),
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "some trailing separators": NAMES + ROWS.replace("cat\n", "cat,\n"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title rows": "Model,MSO54\nRecord Length,4\nVertical Units,V,V\n\n" + CLEAN,
    "groups above": "input,input,output\n" + CLEAN,
    "units": NAMES + "mW,rad,\n" + ROWS,
    "units in brackets": "Run 7,,\n" + NAMES + "(1/s),[deg],-\n\n" + ROWS,
    "savetxt": "# " + CLEAN,
    "empty column": CLEAN.replace("label", "label,CH4"),
    "remarks": CLEAN.replace("label", "label,Remarks").replace("007", "007,again at 5"),
    "many bare separators": CLEAN.replace(",", ";") + ";;\n" * 100,
    "minus sign": CLEAN.replace("-1", "\N{MINUS SIGN}1"),
    "pandas' index": first_column("", [3, 0, 2, 1]),
    "identifiers": first_column("Sample ID", ["s1", "s2", "s3", "s4"]),
    "time axis": first_column("Time (ms)", [-0.1, 0, 0.1, 0.2]),
    "file names": first_column("Datei", ["a.spc", "b.spc", "d.spc", "c.spc"]),
    "dates": first_column("Gemessen", ["30.01.2024", "30.01.2024", "31.01.2024", "01.02.2024"]),
    "time stamps": first_column("timestamp", [f"2024-05-01 12:00:0{n}" for n in range(4)]),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same(table, content):
    arrays = read_arrays(table(content), "label")
    found = {name: array.tolist() for name, array in arrays.items()}
    assert found == {"x": X, "y": Y, "columns": ["power", "phase"]}
    assert load_samples(table(content), ["phase", "POWER"])[0][:, ::-1].tolist() == X


@pytest.mark.parametrize(
    ("head", "end", "channels"),
    [
        ("Model,MSO54\nSample Interval,1e-9\nChannel,CH1,CH2\nLabel,,\n\nTIME,CH1,CH2", "", "CH"),
        ("x-axis,1,2\nsecond,Volt,Volt", "", ""),
        ("X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-6e-3,1e-5", ",", "CH"),
        ("Time,Channel 1,Channel 2\n(ms),(V),(mV)\n", "", "Channel "),
        ("Units,V,V\nTime,Channel 1,Channel 2", "", "Channel "),
    ],
)
def test_oscilloscopes_headers(table, head, end, channels):
    path = table(head + "".join(f"\n{n},{n / 4:+.3E},{n % 2 - 0.5}{end}" for n in range(3)))
    both, split = read_arrays(path), read_arrays(path, f"{channels}2")
    assert both["columns"].tolist() == [f"{channels}1", f"{channels}2"]
    assert both["x"].tolist() == [[0, -0.5], [0.25, 0.5], [0.5, -0.5]]
    assert np.column_stack([split["x"], split["y"]]).tolist() == both["x"].tolist()


def test_names_may_be_numbers_and_a_time_may_be_an_input(table):
    path = table("kind,1550.0,1550.5\nkind,3,4\nnoise,5,6\n")
    arrays = read_arrays(path, "kind")
    assert arrays["x"].tolist() == [[3, 4], [5, 6]] and arrays["y"].tolist() == ["kind", "noise"]
    assert load_samples(path, ["1550.5", "1550.0"])[0].tolist() == [[4, 3], [6, 5]]
    assert read_arrays(table(first_column("time", [4, 9, 1, 2])), "label")["x"].shape == (4, 3)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        ("007 7 12", ["007", "7", "12"]),
        ("-1 +1 9007199254740993", [-1, 1, 9007199254740993]),
        ("1 2 12345678901234567890", ["1", "2", "12345678901234567890"]),
        ("1 1.0 2.5e+00", [1.0, 1.0, 2.5]),
        ("none NA 3 a A", ["none", "NA", "3", "a", "A"]),
        ("1_1 11", ["1_1", "11"]),
    ],
)
def test_labels_come_back_as_given(table, cells, labels):
    path = table("y,a\n" + "".join(f"{cell},0.5\n" for cell in cells.split()))
    assert repr(read_arrays(path, "y")["y"].tolist()) == repr(labels)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(allow_nan=False, allow_infinity=False),
            st.integers(-(2**53), 2**53),
            st.text('a0 ,;\t"\n#é', max_size=5).map("c{}.".format),
        ),
        min_size=1,
        max_size=12,
    ),
    separator=st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_comes_back_exactly(tmp_path_factory, rows, separator):
    path, rows = tmp_path_factory.getbasetemp() / "written.csv", [(0.5, 1, "c"), *rows]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("a", "b", "y"), *rows])
    arrays = read_arrays(path, "y")
    assert [(*x, y) for x, y in zip(arrays["x"].tolist(), arrays["y"], strict=True)] == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no rows of numbers"),
        (NAMES, "no rows of numbers"),
        (bytes(range(256)), "no rows of numbers|not a table|no line above"),
        (ROWS, "no line above line 1 .* names each of its 3 columns"),
        (NAMES + ROWS.replace(".", ",").replace("3,0", "3,0,0"), "decimal points"),
        (CLEAN.replace("label", "kind"), "no column 'label'; it has 'power', 'phase', 'kind'"),
        (CLEAN.replace("phase", "power"), "2 columns named 'power'"),
        (CLEAN.replace("0.5,", "NaN,"), "line 2 .* 'NaN' in the column 'power'"),
        (CLEAN.replace("0.5,-1.25", "n/a,#DIV/0!"), "line 2 .* 'n/a'"),
        (CLEAN.replace("0.5,-1.25", "about 1,2 V"), "line 2 .* 'about 1'"),
        (CLEAN.replace("0.5,-1.25", ","), "line 2 .* nothing in the column 'power'"),
        (CLEAN.replace(",3,", ",1e999,"), "line 3 .* '1e999' in the column 'phase'"),
        (CLEAN.replace("dög", " "), "line 4 .* target is missing"),
        ("a,label\n1,0\n2,NA\n3,1\n", "line 3 .* 'NA' .* target is missing"),
        (CLEAN.replace("1234", "1,234"), r"line 3 .* \(4 for 3\)"),
        (CLEAN[:-6], r"line 5 .* \(2 for 3\)"),
        (CLEAN + CLEAN, "line 6 .* 'power' in the column 'power'"),
        (CLEAN.replace("007", '"007'), "line 3 .* check its quotes"),
        (CLEAN.encode("cp1252"), "line 4 .* not UTF-8"),
        (CLEAN.replace("1234.75", '"1,234.75"'), "line 3 .* '1,234.75'"),
        (CLEAN.replace("1234.75", '"1,234"'), "'1,234' .* and another cell '0.5'"),
        ('a,label\n"1,200",x\n950,y\n', "',' may mark decimals or thousands"),
        ("a;label\n1.200;x\n950;y\n", "'.' may mark decimals or thousands"),
        ("a,label\n1,1.1\n2,1.10\n", "'1.10' .* and another cell '1.1'"),
        (CLEAN.replace("cat", "Cat", 1), "line 5 .* 'cat' .* and another cell 'Cat'"),
        (first_column("", [0.3, 0.1, 0.4, 0.2]), "measurements without a name"),
        (first_column("bias", ["1 V", "3 V", "2 V", "4 V"]), "'1 V' in the column 'bias'"),
        (first_column("colour", ["red", "red", "blue", "red"]), "'red' in the column 'colour'"),
        ("t,a,label\n0,5,1\n1,3,0\n2,4,1\nSum,12,2\n", "line 5 .* 'Sum' .* a summary"),
        ("time,label\n1,a\n2,b\n", "no inputs besides"),
        ("a,b,label\n" + "1.000000,,x\n" * 6000 + "1,2,y\n", "line 6002 .* is empty above"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_what_is_broken_or_ambiguous_is_named(table, content, cause):
    with pytest.raises(ll.InputError, match=cause):
        ll.load(table(content), target="label")


def test_columns_left_out_are_reported(table, caplog):
    assert read_arrays(table(first_column("Time", range(4))), "label")["x"].tolist() == X
    assert "'Time'" in caplog.text


def test_load_names_the_columns_and_keeps_rows_paired(table):
    path = table(CLEAN.replace(",", "\t"), "TABLE.TSV")
    data = ll.load(path, target="label")
    rows = zip([*data.x_train, *data.x_test], [*data.y_train, *data.y_test], strict=True)
    assert sorted((x.tolist(), y) for x, y in rows) == sorted(zip(X, Y, strict=True))
    assert data.columns == ("power", "phase") and len(list(data)) == 4
    with pytest.raises(ll.InputError, match="--target, one of 'power', 'phase', 'label'"):
        ll.load(path)


def test_prediction_ignores_other_columns_and_needs_its_own(table):
    path = table("operator,phase,power,v,V\nAnn,,2,3,4\n")
    assert load_samples(path, ["V", "power", "v"])[0].tolist() == [[4, 2, 3]]
    with pytest.raises(ll.InputError, match="nothing in the column 'phase'"):
        load_samples(path, ["power", "phase"])
    with pytest.raises(ll.InputError, match="no column 'v'"):
        load_samples(table("V,power\n1,2\n"), ["V", "v"])


def test_a_long_recording_takes_little_more_memory_than_its_values(tmp_path):
    values = np.random.default_rng(0).normal(size=(20_000, 3))
    np.savetxt(tmp_path / "long.csv", values, delimiter=",", header="a,b,c")
    tracemalloc.start()
    arrays = read_arrays(tmp_path / "long.csv", "b")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (arrays["x"] == values[:, ::2]).all() and (arrays["y"] == values[:, 1]).all()
    assert peak < values.nbytes + 1_000_000


@pytest.mark.parametrize(
    ("module", "limit", "cause"),
    [(sheet, "MAX_TEXT", "shorten it"), (common, "MAX_BYTES", "unpacks to")],
)
def test_limits(table, monkeypatch, module, limit, cause):
    monkeypatch.setattr(module, limit, 50)
    with pytest.raises(ll.InputError, match=cause):
        read_arrays(table(CLEAN), "label")
