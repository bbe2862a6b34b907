"""The line that `predict` gives when it rejects far more than was asked."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import aezoo


def rows(count, seed, memory=0.0):
    rng = np.random.default_rng(seed)
    noise = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(count + 300, 12)), 0)
    values = noise[300:, :10] + 2 * noise[300:, 10:].repeat(5, axis=1)
    frame = pd.DataFrame(50 + values / values.std(axis=0), columns=[*"abcdefghij"])
    frame["valve"] = (rng.random(count) < 0.15) * 1.0
    frame["rare"] = np.where(rng.random(count) < 0.9, np.nan, rng.normal(size=count))
    return frame.assign(site=rng.choice(["north", "south"], count))


@pytest.fixture(scope="module")
def model():
    return aezoo.fit(rows(600, seed=0), "anomaly")


@pytest.fixture
def line(caplog):
    def of(model, new, rate=0.01):
        caplog.clear()
        model.predict(new, false_reject_rate=rate)
        return "\n".join(text for text in caplog.messages if "drifted" in text)

    return of


def test_nothing_is_said_where_nothing_moved(model, line):
    assert not any(line(model, rows(300, seed), rate) for seed in (1, 2, 3) for rate in (0.01, 0.1))


def test_the_runs_of_rejections_in_a_sound_log_are_put_down_to_chance(line):
    sensors = [*"abcdefghij"]
    model = aezoo.fit(rows(3000, 0, memory=0.98)[sensors], "anomaly")
    later = rows(6000, 1, memory=0.98)[sensors]
    shares = model.predict(later, false_reject_rate=0.05)["rejected"].to_numpy().reshape(-1, 200)
    assert shares.mean(axis=1).max() > 0.14  # independent rows do that once in a million files
    assert sum(bool(line(model, part, 0.05)) for _, part in later.groupby(later.index // 200)) == 0


@pytest.mark.parametrize(
    ("change", "phrases"),
    [
        ({"c": lambda x: x.c - 3}, ['"c" moved down by 2.9 standard deviations']),
        ({"c": lambda x: x.c + 4 * (x.index >= 150)}, ['"c" moved up by 2']),
        ({"c": 0, "h": np.nan}, ['"c" is stuck at 0 in 100%', '"h" is blank in 100%']),
        ({"j": lambda x: 50 + 5 * (x.j - 50)}, ['"j" varies 5']),
        ({"site": "east"}, ['"site" has a new category in 100%']),
        ({"site": "north", "a": 57.5}, ['"a" is stuck at 57.5', '"site" is "north" in 100%']),
    ],
)
def test_the_columns_that_changed_are_named_and_no_others(model, line, change, phrases):
    said = line(model, rows(300, seed=4).assign(**change))
    assert [phrase for phrase in phrases if phrase not in said] == [], said
    assert said.count("; ") == len(phrases) - 1


def test_the_command_says_it_once_with_the_share_that_it_rejected(model, cli):
    model.save("watch.aezoo")
    new = rows(300, seed=5)
    new.assign(b=new.b + 2).to_csv("new.csv", index=False)
    said = cli("predict", "watch.aezoo", "new.csv", "--false-reject-rate", "0.05", "-o", "out.csv")
    [drift] = [text for text in said.err.splitlines() if "drifted" in text]
    share = pd.read_csv("out.csv")["rejected"].mean()
    assert f'{share:.0%} of the samples were rejected, where 5% was asked for. "b" moved' in drift
    assert "drifted" not in cli("predict", "watch.aezoo", "new.csv").err
