"""Class bodies: subclasses, options, parts, ties, the summary and mistakes."""

import inspect
import re

import numpy as np
import pytest

import pyquagga as pq
from pyquagga import blocks
from pyquagga.utils.initializers import Xavier
from tests.support.helpers import assert_close, assert_same

WORDS = [[1, 2, 3], [], [4]]


class Tagger(pq.Network):
    size = pq.Option(4)
    double = 2 * size
    words = pq.Tokens(9)
    tags = pq.Tokens(3)
    embedded = pq.Embedding(words, size)
    hidden = pq.Gru(embedded, double)
    scores = pq.Dense(hidden, 3)
    loss = pq.SoftmaxCe(scores, tags)


class Encoder(pq.Part):
    x = pq.Input()
    units = pq.Option(2)
    dense = pq.Dense(x, units)
    output = pq.Pool(dense, "attention")


class Pair(pq.Part):
    left, right = pq.Input(), pq.Input()
    units = pq.Option()
    inner = Encoder(left, units=units + 1)
    twin = Encoder(right, units=units + 1, tied=inner)
    both = pq.Concat(inner, twin)


def shapes(network):
    return {name: parameter.shape for name, parameter in network.parameters.items()}


def values(network, field):
    return np.vstack(network.predict(field, words=WORDS))


def test_fields_know_their_names_widths_and_parameters():
    tagger = Tagger()
    assert (tagger.hidden.name, tagger.hidden.width, repr(tagger.hidden)) == ("hidden", 8, "<Gru hidden>")
    assert tagger.scores.parameters == {key: tagger.parameters[f"scores.{key}"] for key in "Wb"}
    assert shapes(tagger) == {
        "embedded.W": (9, 4),
        "hidden.0.W": (4, 24),
        "hidden.0.R": (8, 24),
        "hidden.0.b": (1, 24),
        "hidden.0.recurrent_bias": (1, 24),
        "scores.W": (8, 3),
        "scores.b": (1, 3),
    }
    with pytest.raises(AttributeError, match="the field scores has no attribute 'to_pytorch'"):
        tagger.scores.to_pytorch()
    with pytest.raises(AttributeError, match="fields and options are fixed"):
        tagger.size = 5


def test_first_weights_follow_from_the_seed_and_the_name_alone():
    class Longer(Tagger):
        more = pq.Dense(Tagger.embedded, 2)

    first, longer, other = Tagger().state_dict(), Longer().state_dict(), Tagger(seed=1).state_dict()
    for name in first:
        assert_same(longer[name], first[name])
        assert (other[name] != first[name]).all()


@pytest.mark.parametrize("init", [0.5, np.full((9, 4), 0.5), lambda rng, shape: np.full(shape, 0.5)])
def test_init_is_a_number_an_array_or_a_function(init):
    class Given(Tagger):
        start = pq.Option()
        embedded = pq.Embedding(Tagger.words, 4, init=start)

    assert_same(Given(start=init).parameters["embedded.W"], np.full((9, 4), 0.5))


def test_an_override_reaches_the_inherited_fields_and_leaves_the_base_alone():
    class Wider(Tagger):
        hidden = pq.Dense(Tagger.embedded, 11)

    assert shapes(Wider())["scores.W"] == (11, 3)
    assert "hidden.0.W" not in shapes(Wider())
    assert shapes(Tagger())["scores.W"] == (8, 3)


def test_an_override_may_wrap_what_it_replaces_again_and_again():
    class Once(Tagger):
        hidden = pq.Apply(blocks.AddBlock, Tagger.hidden, constant=1)

    class Twice(Once):
        hidden = pq.Apply(blocks.AddBlock, Once.hidden, weights=[2])

    twice = Twice()
    assert_close(values(twice, "hidden"), 2 * (values(twice, "hidden.inherited2") + 1))


def test_a_mixins_fields_follow_overrides_and_may_wrap_them():
    class Head:
        pooled = pq.Pool(Tagger.hidden)
        size = 3

    class Wrapper:
        embedded = pq.Dense(Tagger.embedded, 7)

    class Both(Head, Wrapper, Tagger):
        hidden = pq.Dense(Wrapper.embedded, 11)

    both = Both()
    assert both.pooled.width == 11
    assert shapes(both)["hidden.W"] == (7, 11)
    assert shapes(both)["embedded.inherited.W"] == (9, 3)


def test_none_removes_a_field():
    class Features(Tagger):
        scores = loss = tags = None

    assert Features().predict(words=WORDS)[0].shape == (3, 8)


def test_options_and_their_arithmetic():
    class Sized(pq.Network):
        n = pq.Option()
        x = pq.Vector(20 - n)
        a = pq.Dense(x, (1 + n) * 3 // 2 - 1)
        half = a.width // 2
        b = pq.Dense(pq.Dropout(a, 1 / n), half + 30 // n)

    sized = Sized(n=np.int64(5))
    assert (sized.n, sized.half, sized.x.width, sized.a.width, sized.b.width) == (5, 4, 15, 8, 10)


def test_a_subclass_changes_a_default_or_a_formula():
    class Big(Tagger):
        size = 6

    class Fixed(Big):
        double = 7

    class Doubled(Big):
        size = Big.size * 2

    assert [
        (each.size, each.double, each.hidden.width) for each in (Big(), Big(size=5), Fixed(), Doubled())
    ] == [
        (6, 12, 12),
        (5, 10, 10),
        (6, 7, 7),
        (12, 24, 24),
    ]


def test_wrong_options_are_named():
    class Needy(Tagger):
        size = pq.Option()

    with pytest.raises(TypeError, match="Tagger has no option 'sise'; did you mean 'size'"):
        Tagger(sise=3)
    with pytest.raises(TypeError, match="Needy needs a value for size"):
        Needy()
    with pytest.raises(TypeError, match="an Option has no value in a class body"):
        bool(Tagger.size)


def test_parts_nest_and_their_members_are_fields():
    class Nested(Tagger):
        pair = Pair(Tagger.embedded, right=pq.Dense(Tagger.hidden, 4), units=Tagger.size)
        again = pq.Dense(Tagger.embedded, pair.inner.dense.width, tied=pair.twin.dense)
        copy = pq.Dropout(pair.inner.dense, 0.5)

    nested = Nested()
    assert {name: shape for name, shape in shapes(nested).items() if name not in shapes(Tagger())} == {
        "pair.dense.W": (8, 4),
        "pair.dense.b": (1, 4),
        "pair.inner.dense.W": (4, 5),
        "pair.inner.dense.b": (1, 5),
        "pair.inner.output.u": (5, 1),
    }
    assert (nested.pair.units, nested.pair.inner.units, nested.pair.width) == (4, 5, 10)
    assert nested.pair.twin.dense.parameters == nested.pair.inner.dense.parameters
    assert_same(values(nested, "again"), values(nested, nested.pair.inner.dense))
    assert_same(values(nested, "copy"), values(nested, "pair.inner.dense"))
    assert_same(values(nested, "pair")[:, 5:], values(nested, "pair.twin"))


def test_a_field_written_in_a_parts_call_is_not_taken_for_its_member():
    class Clash(Tagger):
        encoder = Encoder(pq.Dense(Tagger.embedded, 7))

    assert (shapes(Clash())["encoder.dense2.W"], shapes(Clash())["encoder.dense.W"]) == ((4, 7), (7, 2))


def test_a_part_may_be_subclassed_and_overridden_while_its_members_are_used():
    class Wide(Encoder):
        dense = pq.Dense(Encoder.x, 6)

    class First(Tagger):
        encoder = Encoder(Tagger.embedded)
        steps = pq.Dropout(encoder.dense, 0.1)

    class Second(First):
        encoder = Wide(Tagger.embedded)

    assert (First().steps.width, Second().steps.width, Second().encoder.width) == (2, 6, 6)


def test_a_part_may_hold_a_loss_and_tie_to_its_input():
    class Head(pq.Part):
        table, targets = pq.Input(), pq.Input()
        scores = pq.Dense(table, 9, tied=table)
        loss = pq.SoftmaxCe(scores, targets)

    class Model(Tagger):
        hidden = scores = None
        loss = Head(Tagger.embedded, Tagger.words)

    model = Model()
    assert list(shapes(model)) == ["embedded.W", "loss.scores.b"]
    assert_same(np.hstack(model.predict("loss", words=WORDS)), values(model, "loss.scores").argmax(1))
    assert model.evaluate(words=WORDS)["count"] == 4


def test_training_leaves_what_is_frozen(backend):
    class Frozen(Tagger):
        fixed = pq.Option(True)
        kind = pq.Label(6)
        embedded = pq.Embedding(Tagger.words, 4, frozen=fixed)
        pair = Pair(Tagger.hidden, Tagger.hidden, units=2, frozen=True)
        loss = pq.SoftmaxCe(pair, kind)
        scores = None

    for fixed, moving in [(True, {"hidden"}), (False, {"hidden", "embedded"})]:
        network = Frozen(fixed=fixed)
        before = network.state_dict()
        network.fit({"words": WORDS, "kind": [0, 1, 2]}, verbose=False)
        moved = {name for name, array in network.state_dict().items() if (array != before[name]).any()}
        assert moved == {name for name in before if name.split(".")[0] in moving}


def test_the_summary_lists_inner_fields_first_and_no_aliases():
    class Shown(pq.Network):
        words = pq.Tokens(1000)
        embedded = pq.Embedding(words, 4, frozen=True)
        alias = embedded
        a = Encoder(embedded)
        b = Encoder(pq.Dropout(embedded, 0.1), tied=a)
        loss = pq.SoftmaxCe(pq.Dense(pq.Concat(a.dense, b.dense), 1000, tied=embedded), words)

    assert Shown().summary() == inspect.cleandoc("""
        field              kind           shape     parameters
        words              Tokens         T × 1
        embedded           Embedding      T × 4  frozen, 4,000
        a.dense            Dense          T × 2             10
        a.output           Pool               2              2
        b.dropout          Dropout        T × 4
        b.dense            Dense          T × 2           tied
        b.output           Pool               2           tied
        loss.dense.concat  Concat         T × 4
        loss.dense         Dense      T × 1,000    tied, 1,000
        loss               SoftmaxCe       loss
        total                                            5,012
        frozen                                           4,000
    """)


def test_every_public_name_of_a_network_is_kept_from_fields():
    """But for those that came after the first release, whose programs may have fields of such names."""
    assert {name for name in dir(pq.Network) if not name.startswith("_")} - {*pq.Network._reserved} == {
        "generate",
        "stream",
    }


class Unmasked(blocks.CompositeBlock):
    def __init__(self, x, prev_h=None):
        self.h = blocks.AddBlock(x, prev_h).output if prev_h else blocks.SequentialSumPoolingBlock(x).output


T = Tagger
pooled = pq.Pool(T.hidden)


@pytest.mark.parametrize(
    ("name", "field", "message"),
    [
        ("odd", (pq.Dense(T.hidden, 3),), "a comma at the end"),
        ("odd", pq.Dense, "Dense must be called"),
        ("fit", pq.Dense(T.hidden, 3), "this name is taken"),
        ("seed", pq.Option(1), "this name is taken"),
        ("_odd", pq.Dense(T.hidden, 3), "this name is taken or private"),
        ("odd", pq.Dense("hidden", 3), "it takes fields, such as those declared above it, not 'hidden'"),
        ("odd", pq.Dense(3, T.hidden), "it takes fields"),
        ("odd", pq.Concat([T.hidden, T.hidden]), "it takes fields"),
        ("odd", pq.Dense(T.hidden, 3, tied="scores"), "it takes fields"),
        ("odd", pq.Embedding(pq.Tokens(3), 3), "its Tokens must have a name of its own in Wrong"),
    ],
)
def test_mistakes_that_the_definition_shows(name, field, message):
    with pytest.raises(ValueError, match=re.escape(f"Wrong.{name}: {message}")):
        type("Wrong", (Tagger,), {name: field})
    with pytest.raises(ValueError, match=re.escape(f"Wrong.{name}: {message}")):
        type("Wrong", (type("Mixin", (), {name: field}), Tagger), {})


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (pq.Dense(T.words, 3), "it needs vectors, but words is ids; put an Embedding between"),
        (pq.Dense(T.loss, 3), "it needs vectors, but loss is a loss"),
        (pq.Embedding(T.hidden, 3), "it needs Tokens or a Label, which hidden is not"),
        (pq.Lstm(pooled, 3), "it needs a sequence, but odd.pool has no steps"),
        (pq.Concat(), "at least one"),
        (pq.Dense(T.hidden, 0), "width must be a whole number of 1 or more, not 0"),
        (pq.Dense(T.hidden, T.size / 2), "not 2.0"),
        (pq.Dense(T.hidden, T.size // 0), "by zero"),
        (pq.Dense(T.hidden, T.tags), "not Tokens(...)"),
        (pq.Dense(T.hidden, pq.Option(3)), "its Option must have a name of its own in Wrong"),
        (pq.Dense(T.hidden, 3, "gelu"), "activation must be one of"),
        (pq.Dense(T.hidden, 3, init=np.zeros((3, 8))), "an array of shape (8, 3), not (3, 8)"),
        (pq.Dense(T.hidden, 3, init=np.nan), "init must give finite numbers"),
        (pq.Dense(T.hidden, 3, init=1e50), "init must give finite numbers"),
        (pq.Dense(T.hidden, 3, init=Xavier(8, 3)), "a function of (rng, shape); call an initializer"),
        (pq.Dense(T.hidden, 9, tied=T.embedded), "it needs embedded.W of shape (9, 8), but that has shape"),
        (pq.Dense(T.hidden, 3, tied=T.hidden), "it needs hidden.W of shape (8, 3), but that does not exist"),
        (pq.Dense(T.hidden, 3, tied=T.scores, frozen=True), "it is frozen, but tied to scores.W"),
        (pq.Tokens(0), "the number of ids must be"),
        (pq.Lstm(T.hidden, 3, layers=0), "layers must be"),
        (pq.Lstm(T.hidden, 3, dropout=1), "dropout must be a number from 0 to below 1"),
        (pq.Pool(T.hidden, "median"), "how must be one of"),
        (pq.SoftmaxCe(T.hidden, T.tags), "hidden has a width of 8, but needs a score for each of the 3 ids"),
        (pq.SoftmaxCe(T.tags, T.scores), "it needs vectors, but tags is ids"),
        (pq.SoftmaxCe(pooled, T.tags), "tags is a sequence, but odd.pool has one value"),
        (pq.SigmoidCe(T.scores, T.tags), "3 ids need SoftmaxCe"),
        (pq.SquaredError(T.hidden, T.scores), "hidden has a width of 8, but scores has 3"),
        (pq.Crf(T.scores, T.scores), "it needs Tokens or a Label"),
        (pq.Input(), "Input() belongs in a Part"),
        (Encoder(), "Encoder takes a field for each of: x"),
        (Encoder(T.hidden, unit=3), "Encoder has no option 'unit'; did you mean 'units'?"),
        (Pair(T.hidden, T.hidden), "Pair needs a value for units"),
        (pq.Apply(T.hidden, blocks.SoftmaxBlock), "the first argument must be a block's class"),
        (pq.Apply(blocks.SoftmaxBlock, T.hidden, output="y"), "no output named 'y'"),
        (pq.Apply(blocks.SoftmaxBlock, pooled, output="y"), "no Connector or List of them named 'y'"),
        (pq.Apply(blocks.SoftmaxBlock, T.loss), "it needs values, but loss is a loss"),
        (pq.Apply(blocks.NonlinearityBlock, T.hidden), "missing 1 required positional argument"),
        (pq.Apply(blocks.AddBlock, T.hidden, T.scores), "do not broadcast"),
        (pq.Apply(Unmasked, pooled, states={"h": 8}), "states and reverse need a sequence"),
        (pq.Apply(Unmasked, T.hidden, states={"h": 8}, reverse=True), "would take the padding for steps"),
        (pq.Apply(Unmasked, T.hidden, output="h", stepwise=False), "would take the padding for steps"),
    ],
)
def test_mistakes_that_instantiation_shows(field, message):
    wrong = type("Wrong", (Tagger,), {"odd": field})
    with pytest.raises(ValueError, match=rf"^Wrong\.odd: .*{re.escape(message)}"):
        wrong()


def test_mistakes_of_a_whole_class_or_inside_a_part():
    class Circular(Tagger):
        embedded = pq.Dense(Tagger.scores, 4)

    class Cut(Tagger):
        hidden = None

    class Inside(Tagger):
        pair = Pair(Tagger.words, Tagger.hidden, units=1)

    class Hungry(pq.Part):
        x = pq.Vector(1)

    class Fed(Tagger):
        part = Hungry()

    for wrong, message in [
        (Circular, "Circular.hidden: it uses embedded, which depends on it"),
        (Cut, "Cut.scores: it uses hidden, which Cut has replaced by None"),
        (Inside, "Inside.pair.inner.dense: it needs vectors"),
        (Fed, "Fed.part.x: a Part gets its values through Input()"),
        (pq.Network, "Network declares no input"),
    ]:
        with pytest.raises(ValueError, match=re.escape(message)):
            wrong()


@pytest.mark.parametrize("setting", [Tagger.size, Tagger.double, Tagger.hidden.width])
def test_comparing_an_option_cannot_decide_an_if(setting):
    for compare in (lambda: setting == 4, lambda: setting != 4, lambda: setting in ("gru", "lstm")):
        with pytest.raises(TypeError, match="an Option has no value in a class body"):
            compare()


def test_options_and_widths_may_stand_in_tuples_and_lists():
    class Blend(pq.Network):
        share = pq.Option()
        x = pq.Vector(2)
        square = pq.Apply(blocks.ReshapeBlock, x, (-1, x.width, 1))
        output = pq.Apply(blocks.AddBlock, square, square, weights=[share, 2 * share])

    assert Blend(share=2).predict(x=[[1, 2]]).tolist() == [[[6], [12]]]


def test_a_part_with_an_option_named_width_still_shows_its_own():
    class Doubling(pq.Part):
        x, width = pq.Input(), pq.Option()
        output = pq.Dense(x, 2 * width)

    class Deep(Tagger):
        part = Doubling(Tagger.hidden, width=3)
        after = pq.Dense(part, part.width)

    assert Deep().after.width == Deep().part.width == 6


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("encoded", "encoded is no longer a recurrent layer, so it has no final states"),
        ("attended", "attended is no longer an Attention, so it has no weights"),
        ("forced", "forced is no longer a TeacherForcing, so it has no next"),
    ],
)
def test_a_part_of_a_field_that_a_subclass_has_replaced_is_refused(name, message):
    class Base(pq.Network):
        words = pq.Tokens(9)
        vectors = pq.Embedding(words, 4)
        encoded, attended, forced = (
            pq.Lstm(vectors, 4),
            pq.Attention(vectors, vectors),
            pq.TeacherForcing(words),
        )
        final, weights, following = encoded.final, attended.weights, forced.next

    Base()
    with pytest.raises(ValueError, match=message):
        type("Changed", (Base,), {name: pq.Dense(Base.vectors, 4)})()
