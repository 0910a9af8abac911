import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyquagga._readers import files as _files
from pyquagga._readers.errors import InputError
from pyquagga._readers.vectors import read_vectors


def read(path, words, warn=pytest.fail):
    return {word: vector.tolist() for word, vector in read_vectors(path, words, warn).found.items()}


@pytest.mark.parametrize("header", ["", "5 2\n"])
def test_words_may_hold_white_space(save_any_way, header):
    path = save_any_way(header + "café 1 2\n.\u00a0. 3 4\n. . . 5 6\n\x85 7 8\nunwanted 9 9\n")
    expected = {"café": [1, 2], ".\u00a0.": [3, 4], ". . .": [5, 6], "\x85": [7, 8]}
    assert read(path, [*expected, "absent"]) == expected


@pytest.mark.parametrize("line", ["1984 1 -2e0", "1984\t1 -2", "1984\t1\t-2", " 1984   1  -2 "])
def test_any_spacing_and_a_number_for_a_word(save, line):
    vectors = read_vectors(save(f"{line}\n\nb 3 4\n"), ["1984"], pytest.fail)
    assert (vectors.width, vectors.count, vectors.found["1984"].dtype) == (2, 2, np.float32)
    assert vectors.found["1984"].tolist() == [1, -2]


def test_a_tab_lets_a_word_end_in_a_number(save):
    assert read(save("Windows 7\t1 2\n"), ["Windows 7"]) == {"Windows 7": [1, 2]}


def test_the_first_of_two_vectors_wins(save):
    assert read(save("a 1 2\nA 3 4\na 5 6\n"), "a") == {"a": [1, 2]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\nb 3", "line 2: fewer than 2"),
        ("b 1 2\na  3", "line 2: fewer than 2"),
        ("a 1 2\nb 3 4 5", "line 2: over 2"),
        ("1 3\na 1 2", "line 2: fewer than 3"),
        ("b 1 2\na 1,5 2", "line 2: '1,5' is not a finite number"),
        ("a nan 2", "line 1: 'nan'"),
        ("a 1e39 2", "line 1: '1e39'"),
        ("just some text", "line 1: .* not a word and its numbers"),
        ("2 300\n", "no vectors"),
        (b"1 4\na " + np.ones(4, "f").tobytes(), "export binary vectors as text"),
    ],
)
def test_broken_files_are_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content), "a")


def test_a_file_shorter_than_its_header_says_gets_a_warning(save):
    warnings = []
    read(save("9 2\na 1 2"), "a", warnings.append)
    assert ["header says 9" in warning for warning in warnings] == [True]


def test_words_cut_in_mid_character_are_skipped_and_counted(save):
    cut, warnings = "語語".encode()[:-1], []
    path = save(b"4 2\n" + cut + b" 1 2\n" + "é 3 4\n".encode() + cut + b" 5 6\nb 7 8")
    assert read(path, "éb", warnings.append) == {"é": [3, 4], "b": [7, 8]}
    [warning] = warnings
    assert "line 2: skipping the words that are not UTF-8, 2 of 4" in warning
    assert "--encoding" not in warning  # That flag is the corpus's.


def test_the_file_is_not_held_in_memory(save, monkeypatch):
    monkeypatch.setattr(_files, "CHUNK_BYTES", 10_000)
    path = save("".join(f"w{number}{' 0.5' * 100}\n" for number in range(5000)))
    tracemalloc.start()
    try:
        assert read(path, ["w4999"]) == {"w4999": [0.5] * 100}
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 4
    finally:
        tracemalloc.stop()


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.dictionaries(
        st.text('a1.#"\u00a0\u2028語', min_size=1),
        st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=3, max_size=3),
        min_size=1,
    ),
    st.booleans(),
)
def test_any_vectors_read_back(save, vectors, has_header):
    lines = [f"{len(vectors)} 3"] * has_header
    lines += [" ".join([word, *map(str, vector)]) for word, vector in vectors.items()]
    assert read(save("\n".join(lines)), vectors) == vectors
