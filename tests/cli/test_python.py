"""The same jobs through `pyquagga.text`."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyquagga
from pyquagga.text import Classifier, InputError, LanguageModel, Prediction, Tagger, load, train
from tests.support.labelled import JOBS, content, files, flags

CLASSES = {"lm": LanguageModel, "tagger": Tagger, "classifier": Classifier, "seq2seq": pyquagga.text.Seq2Seq}


@pytest.mark.filterwarnings("ignore:.*outputs were cut short")
@pytest.mark.parametrize("kind", JOBS)
def test_python_does_what_the_commands_do(device, cli, learn, write, folder, tmp_path, capsys, kind):
    file, quick = write(content(kind)), flags(kind) | {"steps": 6, "seed": 3}
    numpy_flags = {name: np.array(value)[()] for name, value in quick.items()}
    model = train(
        JOBS[kind], str(file), str(tmp_path / "own"), valid=file, init=None, verbose=False, **numpy_flags
    )
    assert (type(model), model.history.step, capsys.readouterr()) == (CLASSES[JOBS[kind]], 6, ("", ""))
    learn(kind, "--steps", 6, "--seed", 3, "--valid", file)
    assert files(tmp_path / "own") == files(folder)
    assert [model.evaluate(file)] == cli("eval", folder, file, "--json").objects()


def test_the_settings_neither_change_nor_matter(backend, trained, write, folder):
    other = {"cpu": "gpu", "gpu": "cpu"}[backend]
    settings = {"processor_type": other, "dtype": "double", "precision": "tf32"}
    vars(pyquagga).update(settings)
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    tagger = train("tagger", write(content("crf")), folder, device=backend, **flags("crf"))
    assert [each.label for each in tagger.predict(["Ann left"])[0]] == ["B-PER", "O"]
    assert {array.dtype.name for array in tagger.network.state_dict().values()} == {"float32"}
    model = load(trained("lm"), device=backend)
    assert (len(model.sample(length=20)), len(model.score(["a"]))) == (20, 1)
    assert {name: getattr(pyquagga, name) for name in settings} == settings
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"hiden": 8}, TypeError, "no flag 'hiden'; did you mean 'hidden'"),
        ({"crf": True}, TypeError, "training a classifier has no flag 'crf'"),
        ({"hidden": "8"}, TypeError, "hidden must be a whole number"),
        ({"steps": 1e3}, TypeError, "steps must be a whole number"),
        ({"layers": True}, TypeError, "layers must be a whole number"),
        ({"epochs": "2"}, TypeError, "epochs must be a number"),
        ({"valid": 0.1}, TypeError, "valid must be a path"),
        ({"resume": "no"}, TypeError, "resume must be True or False"),
        ({"text_column": ["a", "b"]}, TypeError, "text_column must be a name"),
        ({"batch": 0}, ValueError, "batch must be a whole number from 1"),
        ({"lr": np.nan}, ValueError, "lr must be a number above 0"),
        ({"dropout": 1}, ValueError, "dropout must be a number from 0 to below 1"),
        ({"device": "cuda"}, ValueError, "device must be one of 'gpu', 'cpu'"),
        ({"steps": 1, "epochs": 1}, ValueError, "not both"),
        ({}, InputError, "absent does not exist"),
    ],
)
def test_mistakes_are_named_before_anything_is_read_or_made(tmp_path, folder, wrong, error, message):
    with pytest.raises(error, match=message):
        train("classifier", tmp_path / "absent", folder, **wrong)
    assert not folder.exists()


@pytest.mark.parametrize(
    ("kind", "call", "error", "message"),
    [
        ("tagger", lambda model: model.predict("Ann left"), TypeError, "put a single one in brackets"),
        (
            "tagger",
            lambda model: model.predict([["Ann", 1]]),
            TypeError,
            r"sentences\[0\]\[1\] must be a string",
        ),
        ("tagger", lambda model: model.evaluate("a", valid="b"), TypeError, "no flag 'valid'"),
        ("classifier", lambda model: model.encode("fine"), TypeError, "put a single one in brackets"),
        ("classifier", lambda model: model.predict(["a", np.nan]), TypeError, r"texts\[1\] .* not nan"),
        ("lm", lambda model: model.score("a"), TypeError, "put a single one in brackets"),
        ("lm", lambda model: model.score(["a\nb"]), ValueError, "line break"),
        ("lm", lambda model: model.evaluate("a", format="csv"), TypeError, "no flag 'format'"),
        ("lm", lambda model: model.sample(100), TypeError, "prompt must be a string"),
        ("lm", lambda model: model.sample(temperature=-1), ValueError, "temperature must be"),
        ("lm", lambda model: model.sample(top_k=0), ValueError, "top_k must be"),
        ("seq2seq", lambda model: model.predict("ab"), TypeError, "put a single one in brackets"),
        ("seq2seq", lambda model: model.predict(["ab"], beam=0), ValueError, "beam must be"),
        ("seq2seq", lambda model: model.evaluate("a", valid_target="b"), TypeError, "no flag 'valid_target'"),
        ("seq2seq", lambda model: model.decode([[1]]), ValueError, "one sequence of ids"),
    ],
)
def test_a_models_methods_name_a_wrong_argument(trained, kind, call, error, message):
    with pytest.raises(error, match=message):
        call(load(trained(kind)))


def test_any_iterable_serves_and_may_be_empty(device, trained):
    tagger, classifier, model = (load(trained(kind)) for kind in ("crf", "classifier", "lm"))
    decomposed, split = tagger.predict(iter(["Zoe\u0308 left.", np.array(["Zoë", "left", "."])]))
    assert [each[:2] for each in decomposed] == [each[:2] for each in split]
    assert [each.label for each in classifier.predict(np.array(["fine", "dull"]))] == ["good", "bad"]
    assert (tagger.predict(["", []]), classifier.predict([" "])) == ([[], []], [Prediction(" ", None, None)])
    assert tagger.predict([]) == classifier.predict([]) == model.score([]) == []
    assert {len(array) for each in (tagger, classifier, model) for array in each.encode([]).values()} == {0}


def test_a_sample_is_the_commands_without_its_prompt(cli, trained):
    sample = load(trained("lm")).sample("a f", np.int64(20), temperature=1, top_k=5, seed=np.int64(7))
    asked = ("--prompt", "a f", "--length", 20, "--temperature", 1, "--top-k", 5, "--seed", 7)
    assert cli("sample", trained("lm"), *asked).out == f"a f{sample}\n"


def test_warnings_are_pythons(write, folder, capsys):
    with pytest.warns(UserWarning, match="without validation"):
        tagger = train("tagger", write("a\tX\nb\tY\n"), folder, steps=1, hidden=4, verbose=False)
    with pytest.warns(UserWarning, match="'Z'"):
        tagger.evaluate(write("a\tX\nb\tZ\n"))
    assert capsys.readouterr() == ("", "")


def test_ctrl_c_saves_and_then_raises(trained, write, folder, interrupt, capsys):
    file = write(content("tagger"))
    interrupt(5)
    with pytest.raises(KeyboardInterrupt):
        train("tagger", file, folder, **flags("tagger"))
    assert "saved at step 5 of 50" in capsys.readouterr().err
    assert load(folder).history.step == 5
    train("tagger", file, folder, resume=True)
    assert files(folder) == files(trained("tagger"))


def test_training_works_off_the_main_thread(write, folder):
    arguments = ("classifier", write(content("classifier")), folder)
    thread = threading.Thread(target=train, args=arguments, kwargs={"steps": 2, "hidden": 4})
    thread.start()
    thread.join()
    assert load(folder).history.step == 2


def test_threads_that_share_models_get_the_answers_that_they_would_alone(backend, trained, write):
    tagger, classifier, model = (load(trained(kind)) for kind in ("crf", "classifier", "lm"))
    speller = load(trained("seq2seq"))
    tagged, text = write(content("crf", 5, 1), "tagged"), write(content("lm", 5, 1), "text")
    calls = [
        lambda n: tagger.predict(["Ann met Zoë Lee in " * n, "Oslo"]),
        lambda n: tagger.evaluate(tagged),
        lambda n: classifier.predict(["a dull plot"] * n + ["fine " * n]),
        lambda n: model.sample("a", 20 * n, seed=n),
        lambda n: model.score(["a fine film " * n]),
        lambda n: model.evaluate(text),
        lambda n: speller.predict(["ab" * n, "c"], beam=n),
    ]
    tasks = [(call, n) for call in calls for n in range(1, 5)]
    alone, interval = [call(n) for call, n in tasks], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda task: task[0](task[1]), tasks * 3)) == alone * 3
    finally:
        sys.setswitchinterval(interval)
