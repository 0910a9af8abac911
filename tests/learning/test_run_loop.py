from types import SimpleNamespace

import pytest

from pyquagga.learning import RunLoop
from pyquagga.learning.observers import Bproper, Fproper
from pyquagga.learning.stopping_criteria import MaxIterCriterion
from tests.support.helpers import assert_same
from tests.support.training import LanguageModel


def test_observers_run_in_order_and_stopping_finishes_the_pass():
    loop, log = RunLoop(), []
    loop.add_observer(SimpleNamespace(notify=lambda: log.append("a")))
    loop.add_observer(MaxIterCriterion(loop, 3))
    loop.add_observer(SimpleNamespace(notify=lambda: log.append("b")))
    loop.start()
    assert log == ["a", "b"] * 3


def test_a_run_loop_trains_as_a_plain_loop_does(backend):
    looped, plain, loop = LanguageModel(), LanguageModel(), RunLoop()
    for observer in (Fproper(looped.model), Bproper(looped.model), looped.optimizer, looped.policy):
        loop.add_observer(observer)
    loop.add_observer(MaxIterCriterion(loop, 5))
    looped.feed(0)
    loop.start()
    plain.train([0] * 5)
    assert_same(looped.weights(), plain.weights())


def test_mistakes_are_named():
    with pytest.raises(TypeError, match=r"needs a notify\(\) method, which int lacks"):
        RunLoop().add_observer(1)
    with pytest.raises(ValueError, match="no observers"):
        RunLoop().start()
