"""Draw the picture in docs/series.md: a made-up pump whose flow sticks, and which is then jolted.

python tools/figures/series_picture.py
"""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.signal import lfilter

import aezoo

PICTURE = Path(__file__).resolve().parents[2] / "docs" / "images" / "series.png"
FITTED, ROWS, DAY = 2800, 4000, 96


def pump() -> pd.DataFrame:
    rng, phase = np.random.default_rng(0), 2 * np.pi * np.arange(ROWS) / DAY
    noise = rng.normal(size=(5, ROWS))
    demand = np.sin(phase) + 0.4 * np.sin(2 * phase + 1) + lfilter([0.02], [1, -0.95], noise[0])
    sensors = {
        "flow": 80 + 12 * demand + 0.8 * noise[1],
        "pressure": 5 - 0.6 * demand + 0.05 * noise[2],
        "temperature": 45 + lfilter([0.4], [1, -0.9], demand) + 0.2 * noise[3],
        "vibration": 2 + 0.2 * demand + 0.08 * noise[4],
    }
    sensors["flow"][3200:3260] = sensors["flow"][3200]
    sensors["vibration"][3700:3703] += 2
    return pd.DataFrame(
        {"time": pd.date_range("2024-03-01", periods=ROWS, freq="15min"), **sensors}
    )


def main() -> None:
    rows = pump()
    explanation = aezoo.fit(rows[:FITTED], time_column="time").explain(rows[FITTED:])
    print(explanation.text())
    explanation.figure().savefig(PICTURE, dpi=100)
    Image.open(PICTURE).convert("RGB").quantize(128).save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
