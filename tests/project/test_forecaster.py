import re

import numpy as np
import pytest

from examples import forecaster

NOISE = 2.0


def seasons(rng, count):
    """A wave far from zero, with Gaussian noise and a fifth of its values missing."""
    series = 500 + 30 * np.sin(np.arange(count) * 2 * np.pi / 12) + rng.normal(0, NOISE, count)
    return np.where(rng.random(count) < 0.2, np.nan, series)


def test_it_comes_near_the_noise_and_knows_its_error(backend, rng, tmp_path, capsys):
    rows = (f"{day},{'' if np.isnan(value) else value}\n" for day, value in enumerate(seasons(rng, 2400)))
    (tmp_path / "sales.csv").write_text("day,sales\n" + "".join(rows))
    forecaster.main([str(tmp_path / "sales.csv"), "sales", "--steps", "250", "--device", backend])
    error, naive, share, following = map(float, re.findall(r": (\S+)", capsys.readouterr().out))
    assert 0.85 * NOISE < error < 1.5 * NOISE < naive / 3
    assert share == pytest.approx(0.9, abs=0.06)
    assert following == pytest.approx(500, abs=2 * NOISE)


def test_no_forecast_depends_on_its_own_value_or_a_later_one(backend, rng):
    series = seasons(rng, 120)
    changed = np.where(np.arange(120) < 110, series, 9000)
    first, second = (np.array(forecaster.forecast(each, 80, 100, steps=3)) for each in (series, changed))
    np.testing.assert_array_equal(first[:, :111], second[:, :111])
    assert (first[:, 111:] != second[:, 111:]).all()


def test_gaps_keep_their_place(tmp_path):
    (tmp_path / "x.csv").write_text("\ufeffx\r\n1\r\n\r\nNA\r\nNaN\r\n -2.5\r\n", encoding="utf-8")
    series = forecaster.read_series(tmp_path / "x.csv", "x")
    np.testing.assert_array_equal(series, [1, np.nan, np.nan, np.nan, -2.5])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("t,y\n1,2\n", "no column 'x'"),
        ("t,x\n1,2\n2,many\n", "line 3"),
        ("t,x\n1,2,5\n", "line 2"),
        ("x\n" + "1\n" * 100, "that vary"),
        ("x\n" + "1\n2\n" * 50 + "inf\n", "finite"),
        ("x\n" + "1\n2\n" * 40 + "NA\n" * 20, "some in each"),
    ],
    ids=["column", "word", "decimal comma", "constant", "infinite", "nothing to score"],
)
def test_a_bad_file_is_refused(tmp_path, capsys, content, cause):
    (tmp_path / "x.csv").write_text(content)
    with pytest.raises(SystemExit):
        forecaster.main([str(tmp_path / "x.csv"), "x"])
    assert cause in capsys.readouterr().err
