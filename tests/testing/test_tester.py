import unittest

import numpy as np
import pytest

from pyquagga import blocks
from pyquagga.context import Context
from pyquagga.testing import make_tester

TABLE = np.arange(6, dtype=np.float32).reshape(3, 2)


def rows(*indexes):
    return np.array(indexes, np.int32).reshape(-1, 1)


TestLookup = make_tester(
    "TestLookup",
    blocks.RowSlicingBlock,
    lambda table, indexes: table[indexes[:, 0]],
    good={"repeats": (TABLE, rows(2, 0, 2)), "float64": (TABLE.astype(np.float64), rows(1))},
    bad_build={"fractional indexes": (TABLE, TABLE[:, :1])},
    bad_runtime={"past the end": (TABLE, rows(3))},
    checks={"a row for each index": lambda inputs, outputs: len(outputs[0]) == len(inputs[1])},
)


def outcome(tester):
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(tester).run(result)
    assert not result.errors
    return result


def failure(*arguments, **cases):
    ((_, trace),) = outcome(make_tester("Tester", *arguments, **cases)).failures
    return trace.strip().rpartition("AssertionError: ")[2]


def test_the_cases_run_on_either_backend(backend):
    result = outcome(TestLookup)
    assert (result.testsRun, result.failures) == (4, [])


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (np.where(TABLE == 3, 3.001, TABLE).astype(np.float32), "output 0 at (1, 1) is 3.0, not 3.001"),
        (np.where(TABLE == 0, np.nan, TABLE).astype(np.float32), "output 0 at (0, 0) is 0.0, not nan"),
        (TABLE.astype(np.float64), "output 0 has dtype float32, not float64"),
        (TABLE.T, "output 0 has shape (3, 2), not (2, 3)"),
        ((TABLE, TABLE), "there are 1 outputs, not 2"),
    ],
)
def test_a_wrong_result_is_named_with_its_case(wanted, message):
    assert (
        failure(blocks.AddBlock, {"one": wanted}, good={"one": (TABLE,)}) == f"Tester, case 'one': {message}"
    )


def test_integers_must_be_exact():
    big = rows(10**9)
    assert "is 1000000000, not 1000000001" in failure(lambda x: x, lambda x: x + 1, good={"big": (big,)})


def test_a_bad_case_must_fail_at_its_own_stage():
    lookup, late, early = blocks.RowSlicingBlock, {"c": (TABLE, rows(3))}, {"c": (TABLE, TABLE)}
    assert failure(lookup, {}, bad_build=late) == "Tester, case 'c': building raised nothing"
    assert (
        failure(lookup, {}, bad_runtime={"c": (TABLE, rows(0))}) == "Tester, case 'c': running raised nothing"
    )
    assert failure(lookup, {}, bad_runtime=early).startswith("Tester, case 'c': ValueError(")


def test_a_failed_check_is_named():
    checks = {"negative": lambda inputs, outputs: (outputs[0] < 0).all()}
    message = failure(blocks.AddBlock, lambda x: x, good={"c": (TABLE,)}, checks=checks)
    assert message == "Tester, case 'c': the check 'negative' failed"


def test_several_outputs_and_inputs_that_stay_as_they_were():
    def ours(x, factor):
        x.scale(Context.default(), factor)
        return x, x[:1]

    def theirs(x, factor):
        x *= factor
        return x, x[:1]

    array = TABLE.copy()
    assert outcome(make_tester("Tester", ours, theirs, good={"c": (array, 2)})).wasSuccessful()
    assert array.tolist() == TABLE.tolist()


def test_skipping():
    result = outcome(make_tester("Tester", None, {}, good={"c": ()}, skip="no reason to"))
    assert [reason for _, reason in result.skipped] == ["no reason to"]


def test_mistakes_in_the_call_are_named():
    with pytest.raises(ValueError, match="Tester has no cases"):
        make_tester("Tester", blocks.AddBlock, {})
    with pytest.raises(TypeError, match="the case 'c' must be a tuple of inputs, not ndarray"):
        make_tester("Tester", blocks.AddBlock, {}, good={"c": TABLE})
