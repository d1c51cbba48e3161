"""Alerts on a pump whose readings do not go together: `rainband run examples/sensor_alerts.py`.

The readings are made up, with a few faults planted. In a fault the pump shakes as if it ran much
faster or slower than it does, though neither number is odd by itself. Add --ui to see the alerts.
"""

import math
import random
from typing import NamedTuple

from river import anomaly, neighbors

from rainband import Flow
from rainband.connectors import read_values, write_stdout

FAULTS = [310, 530, 531, 790, 950]
WARM_UP = 200


class Reading(NamedTuple):
    second: int
    speed: float
    vibration: float


def make_readings(count: int = 1000) -> list[Reading]:
    chance, readings = random.Random(1), []
    for second in range(count):
        load = math.sin(second / 15)
        felt = load - math.copysign(1, load) if second in FAULTS else load
        speed, vibration = 1500 + 300 * load, 4 + 2 * felt
        readings.append(
            Reading(second, round(chance.gauss(speed, 10)), round(chance.gauss(vibration, 0.07), 2))
        )
    return readings


def features(reading: Reading) -> dict[str, float]:
    return {"speed": reading.speed / 300, "vibration": reading.vibration / 2}


# A reading is odd if it lies much farther from its neighbours than they do from theirs.
detector = anomaly.LocalOutlierFactor(n_neighbors=5, engine=neighbors.LazySearch(window_size=300))

flow = Flow("sensor-alerts")
scored = flow.read(read_values(make_readings())).learn(
    anomaly.ThresholdFilter(detector, threshold=6), features=features
)
odd = scored.filter(lambda each: each.value and each.record.second >= WARM_UP)
alerts = odd.map(lambda each: {**each.record._asdict(), "score": round(each.score or 0, 1)})
alerts.write(write_stdout(), name="alerts")
alerts.show_table("Alerts")
