"""Maps and scenario files as spreadsheets, Windows and people save them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from paceloop_plant.scenario.loader import load_scenario
from paceloop_plant.scenario.map_reader import MAX_MAP_BYTES, read_map
from paceloop_plant.scenario.toml_validation import MAX_DOCUMENT_BYTES, read_document
from paceloop_protocol.errors import InputError

VALUES = [[7.5, 1250.5, 30], [0.125, 7, 9]]
SCENARIO = '# Cœur\n[tissue]\nrows = 2\ncols = 3\nresistivity = "cartes é/rhô 1.csv"\n'


def read(directory, text, shape=(2, 3), encoding="utf-8"):
    (directory / "map.csv").write_bytes(text.encode(encoding))
    return read_map(directory / "map.csv", *shape).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "7.5,1250.5,30\n0.125,7,9\n",
        "\ufeff7.5,1250.5,30\r\n0.125,7,9\r\n",
        "7.5, 1250.5, 30\r0.125, 7, 9",
        "7.5\t1250.5\t30\n0.125\t7\t9\n",
        "  7.5  1.2505e3 30\n0.125   7  9 \n",
        "7,5 1250,5 30\n0,125 7 9\n",
        "sep=;\n7,5;1250,5;30\n0,125;7;9\n",
        "7,5;1.250,5;30\n0,125;7;9\n",
        "7,5;1\xa0250,5;30\n0,125;7;9\n",
        '7.5,"1,250.5",30\n0.125,7,9\n',
        '"7,5","1250,5",30\n"0,125",7,9\n',
        "Résistivité 2024;;\n;;\n7,5;1250,5;30\n\n0,125;7;9\n;;\nmeasured twice;;\n",
        "# made by numpy\n7.5,1250.5,30\n# 1,2,3\n0.125,7,9\n",
        ",0,1,2\n0,7.5,1250.5,30\n1,0.125,7,9\n",
        ",,a,b,c,note\n,top,7.5,1250.5,30,checked\n,bottom,0.125,7,9,\n",
    ],
)
def test_map_variants_parse_identically(tmp_path, text):
    assert read(tmp_path, text) == VALUES


def test_title_in_windows_encoding_is_ignored(tmp_path):
    assert read(tmp_path, "Résistivité\n7,5;1250,5;30\n0,125;7;9", encoding="cp1252") == VALUES


@given(
    values=arrays(
        int, st.tuples(st.integers(1, 4), st.integers(1, 4)), elements=st.integers(0, 10**6)
    ),
    form=st.sampled_from([",.", ";,", ";.", "\t,", "\t.", " .", " ,"]),
    title=st.sampled_from(["", "Potassium\n\n", "\ufeff"]),
    ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_random_table_round_trips(tmp_path_factory, values, form, title, ending):
    separator, mark = form
    rows = [separator.join(f"{v / 100:.2f}".replace(".", mark) for v in row) for row in values]
    actual = read(tmp_path_factory.getbasetemp(), title + ending.join(rows), values.shape)
    assert actual == (values / 100).tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#DIV/0!,2,3\n4,5,6", "'#DIV/0!' at line 1, column 1"),
        ("1,2,3\n,5,6", "nothing at line 2, column 1"),
        ("1,2,3\n4,nan,6", "'nan' at line 2, column 2"),
        ("1\t1,250\t3\n4\t5\t6", "'1,250' at line 1, where ',' may mark decimals or thousands"),
        ("1;1.250;3\n4;5;6", "may mark decimals or thousands"),
        ("1,5;2.5;3\n4;5;6", "no one decimal mark fits"),
        ("4,2\n3,4", "2 columns of numbers, and the sheet has 3"),
        ("4,2,3\n4,5,6\n7,8,9", "3 rows of numbers, and the sheet has 2"),
        ("a,b,c\n", "no numbers"),
        ("1\0,\0", "save it as CSV UTF-8"),
    ],
)
def test_ambiguous_map_is_refused_with_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_arrays_are_checked_and_never_unpickled(tmp_path):
    path = tmp_path / "map.npy"
    np.save(path, np.array(VALUES))
    assert read_map(path, 2, 3).tolist() == VALUES
    with pytest.raises(ValueError, match="the sheet is 3 x 2"):
        read_map(path, 3, 2)
    np.save(path, np.array(VALUES, object))
    with pytest.raises(ValueError, match="not an array of numbers"):
        read_map(path, 2, 3)


def test_huge_files_are_refused(tmp_path):
    with (path := tmp_path / "huge").open("wb") as file:
        file.truncate(max(MAX_MAP_BYTES, MAX_DOCUMENT_BYTES) + 1)
    with pytest.raises(ValueError, match="over 16 MiB"):
        read_map(path, 2, 3)
    with pytest.raises(InputError, match="over 16 MiB"):
        read_document(path)


@pytest.fixture
def scenario_file(tmp_path):
    maps = tmp_path / "mes scénarios" / "cartes é"
    maps.mkdir(parents=True)
    (maps / "rhô 1.csv").write_text("7,5;1250,5;30\n0,125;7;9\n")
    return maps.parent / "cœur malade.toml"


@pytest.mark.parametrize(
    "text",
    [
        SCENARIO,
        "\ufeff" + SCENARIO.replace("\n", "\r\n"),
        SCENARIO.replace("\n", "\r"),
        SCENARIO.replace("[tissue]\nrows", '[Tissue]\nCell = "LR91-Short"\nROWS'),
        SCENARIO.replace("/", "\\").replace('"', "'"),
    ],
)
def test_scenario_variants_load_from_non_ascii_path(scenario_file, text):
    scenario_file.write_bytes(text.encode())
    scenario = load_scenario(str(scenario_file))
    assert (scenario.name, scenario.tissue.cell) == ("cœur malade", "lr91-short")
    assert scenario.tissue.resistivity.tolist() == VALUES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SCENARIO.encode("utf-16"), "save it as UTF-8"),
        (SCENARIO.replace("/", "\\").encode(), "write / for"),
        (SCENARIO.replace("/r", "\\m").encode(), "write a path with / for"),
        (SCENARIO.replace("= 2", "=\xa02").encode(), r"line 3.*xa02"),
        (SCENARIO.replace("cartes é/rhô 1.csv", "3,5").encode(), "number without quotes"),
        (SCENARIO.replace("rows", "rowz").encode(), "tissue.rowz = 2 .* did you mean rows"),
    ],
)
def test_malformed_scenario_is_refused_with_cause(scenario_file, content, message):
    scenario_file.write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_scenario(scenario_file)
