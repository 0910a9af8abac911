import numpy as np

from pyquagga.text._labelling.lexicon import Lexicon, features_of
from pyquagga.text._labelling.texts import Texts


def test_features_are_spelt_as_saved_models_have_them():
    prefixes, suffixes = "1<m 2<mc 3<mcq 4<mcqu 5<mcqua 6<mcquag", "1>9 2>99 3>999 4>1999"
    assert features_of("McQuagga-1999") == ("=XxXxx-99", *prefixes.split(), *suffixes.split())


def test_an_unseen_word_keeps_the_features_that_it_shares():
    lexicon = Lexicon.build({"Walked": 1, "Talked": 1}, ["verb"], most_words=10)
    encoded = lexicon.encode(Texts.of([["WALKED", "Baked"], []]))
    np.testing.assert_array_equal(encoded["words"][0], [lexicon.words.index("walked"), 0])
    shared = {lexicon.features[number] for number in encoded["spelling"][0][1] if number}
    assert shared == {"=Xxx", "1>d", "2>ed", "3>ked"}
    assert encoded["spelling"][1].shape == (0, 11)
