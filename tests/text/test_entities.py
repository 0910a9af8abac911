import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyquagga.learning._entities import find_entities, is_entity_scheme, tags_outside_the_scheme
from pyquagga.text._labelling.scores import LabelCounts


def score_entities(gold, predicted):
    counts = LabelCounts()
    for pair in zip(gold, predicted, strict=True):
        counts.add_entities(*pair)
    return counts.total()


@pytest.mark.parametrize(
    ("tags", "entities"),
    [
        ("B-A I-A O B-A B-A", [(0, 2, "A"), (3, 4, "A"), (4, 5, "A")]),
        ("I-A I-A B-A I-B O I-B", [(0, 2, "A"), (2, 3, "A"), (3, 4, "B"), (5, 6, "B")]),
        ("B-A I-B", [(0, 1, "A"), (1, 2, "B")]),
        ("S-A I-A E-A E-A O B-A", [(0, 1, "A"), (1, 3, "A"), (3, 4, "A"), (5, 6, "A")]),
        ("B-A S-A", [(0, 1, "A"), (1, 2, "A")]),
        ("B-creative-work I-creative-work", [(0, 2, "creative-work")]),
        ("B I O I", [(0, 2, ""), (3, 4, "")]),
        ("B_A I_A o B_A-B", [(0, 2, "A"), (3, 4, "A-B")]),
        ("", []),
    ],
)
def test_a_tag_that_cannot_continue_an_entity_starts_one(tags, entities):
    assert find_entities(tags.split()) == entities


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(1, 3), st.sampled_from("AB")), max_size=6),
    st.sampled_from(["BIIB", "BIES", "BILU", "BMES", "BMEW", "bmes", "IIEE", "IIII"]),
)
def test_every_scheme_gives_back_its_entities(spans, scheme):
    first, middle, last, only = scheme
    tags, entities = [], []
    for gap, length, kind in spans:
        tags += "O" * gap
        roles = [only] if length == 1 else [first, *middle * (length - 2), last]
        if scheme == "IIII" and tags and tags[-1].endswith(kind):
            roles[0] = "B"  # IOB1 marks a start only where it has to.
        entities.append((len(tags), len(tags) + length, kind))
        tags += [f"{role}-{kind}" for role in roles]
    assert find_entities(tags) == entities


def test_an_entity_counts_only_if_it_is_whole():
    assert score_entities([["B-PER", "O"]], [["B-PER", "I-PER"]]).f1 == 0
    scores = score_entities([["B-A", "B-B", "O"], ["I-A"]], [["I-A", "B-A", "B-B"], ["B-A"]])
    assert (scores.precision, scores.recall, scores.f1) == pytest.approx((2 / 4, 2 / 3, 4 / 7))


def test_entities_end_with_their_sentence():
    assert score_entities([["B-A"], ["I-A"]], [["B-A"], ["B-A"]]).correct == 2


def test_no_entities_score_zero():
    scores = score_entities([["O"]], [["O"]])
    assert (scores.precision, scores.recall, scores.f1) == (0, 0, 0)


@pytest.mark.parametrize(
    ("tags", "odd"),
    [("B-A I-A 0", ["0"]), ("A_B A_I -", ["A_B", "A_I", "-"]), ("B-A I-A o", []), ("NN VB B-X", [])],
)
def test_what_keeps_tags_from_being_read_as_entities_is_found(tags, odd):
    assert tags_outside_the_scheme(tags.split()) == odd


@pytest.mark.parametrize(
    "tags",
    [
        "O B-PER I-PER",
        "I-LOC O",
        "U-A L-A",
        "B I O",
        "B-NP I-NP",
        "B-A M-A E-A O S-B",
        "B_A I_A",
        "B-A o",
        "B M E S",
    ],
)
def test_entity_schemes_are_recognised(tags):
    assert is_entity_scheme(tags.split())


@pytest.mark.parametrize(
    "tags", ["NOUN VERB", "O", "", "O PER", "O S E L U", "NN -LRB- B-X", "NN-TL", "N_NN V_VM", "b e m o s n"]
)
def test_other_tag_sets_are_not(tags):
    assert not is_entity_scheme(tags.split())
