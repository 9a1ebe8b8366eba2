import csv
import io
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heptad.shared import InputError
from heptad.shared.tables import read_table, write_table

WANTED = {"name": ["name", "id"], "value": ["value"]}
NAMES = st.text("ab =+-@'\",;é\n", min_size=1).filter(lambda text: text == text.strip())


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "t.csv"

    def read(text):
        path.write_text(text, encoding="utf-8")
        return read_table(path, WANTED, required=["name", "value"])

    return read


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u202f"), (".", "'")]),
    st.sampled_from(["", "Report of 2024, draft\n\n", "sep=;\n", "# a comment\n"]),
    st.sampled_from([["name", "value"], [" Name ", "VALUE (mm)"], ["ID", "Value [%]"]]),
)
def test_numbers_keep_their_value_in_every_dialect(table, cents, delimiter, marks, title, header):
    text = io.StringIO()
    cells = [f"{value / 100:,.2f}".translate({ord("."): marks[0], ord(","): marks[1]}) for value in cents]
    csv.writer(text, delimiter=delimiter).writerows([header, [], *(["x", cell] for cell in cells), ["", ""]])
    assert table(title + text.getvalue()).numbers("value") == [value / 100 for value in cents]


@given(st.lists(NAMES, min_size=1, max_size=4))
def test_written_text_is_no_formula_and_reads_back(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    write_table(path, ["name", "value"], [(name, -1) for name in names])
    with path.open(encoding="utf-8-sig", newline="") as stream:
        assert all(name[0] not in "=+-@" and value in ("value", "-1") for name, value in csv.reader(stream))
    assert read_table(path, WANTED, required=["name"]).columns["name"] == names


def test_missing_values_percentages_and_flags(table):
    values = table('name,value\na,N/A\nb,\nc,12.5%\nd,−1e3\ne,"1,234"\n').numbers("value")
    assert [None if math.isnan(value) else value for value in values] == [None, None, 0.125, -1000, 1234]
    assert table("name,value\na,TRUE\nb,\nc,no\nd,x\n").flags("value") == [True, False, False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name;value\na;1.234\n", "line 2, column 'value': '1.234' may have a decimal mark or a thousands separator"),
        ("name;value\na;1.5\nb;2,5\nc;3.5\n", "line 3.*'2,5' is not a number like the others"),
        ("name,value\na,1,5\n", "line 2: has 3 cells under 2 headings"),
        ('name,value\n"a,1\nb,2\n', "line 2: a quote is opened and never closed"),
        ("name,value,Value\na,1,2\n", "both 'value' and 'Value' could be"),
        ("name,value (new),value (old)\na,1,2\n", "could be the column 'value'"),
        ("name,value\na,1\nb", "line 3: ends before the column 'value'"),
        ("name,size\na,1\n", "needs a column headed 'value', but its header has 'name', 'size'"),
        ("", "needs a column headed 'name'"),
    ],
)
def test_an_ambiguous_or_broken_table_is_named(table, text, message):
    with pytest.raises(InputError, match=message):
        table(text).numbers("value")


def test_a_remark_in_the_first_heading_does_not_hide_the_delimiter(tmp_path):
    (path := tmp_path / "times.csv").write_text("onset (s);end (s)\n1,5;2\n")
    table = read_table(path, {"onset": ["onset"], "end": ["end"]}, required=["onset"])
    assert (table.numbers("onset"), table.numbers("end")) == ([1.5], [2])
