import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyquagga.cli._spreadsheet import as_text, csv_line


@pytest.mark.parametrize(
    "cell", ["=1+1", "+a", "-1+2", "@user", " =A1", "\tx", "\rx", "\uff1d1", "-inf", "-1\n"]
)
def test_what_would_be_a_formula_gets_an_apostrophe(cell):
    assert as_text(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["-1", "+1", "-0.5", "-.5", "-1e-05", "a=b", "B-PER", ""])
def test_numbers_and_other_text_stay(cell):
    assert as_text(cell) == cell


def test_a_row_keeps_its_numbers():
    assert csv_line([3, -0.25, "-1", None, '=T("a,b")']) == '3,-0.25,-1,,"\'=T(""a,b"")"'


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.text('=-1a ,"\r\n'), min_size=1))
def test_any_row_reads_back(cells):
    assert list(csv.reader([csv_line(cells)])) == [list(map(as_text, cells))]
