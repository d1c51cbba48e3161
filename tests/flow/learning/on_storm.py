"""A test puts its own name and its Redis in place of the words in capitals."""

from river import compose, linear_model, preprocessing

from rainband import Flow
from rainband.connectors import read_values, write_redis_stream

POINTS = [{"a": n % 10, "y": 2 * (n % 10) + 1} for n in range(500)]


def new_model():
    return compose.Pipeline(
        lambda point: {"a": point["a"]},
        preprocessing.StandardScaler(),
        linear_model.LinearRegression(),
    )


flow = Flow("NAME")
predictions = flow.read(read_values(POINTS)).learn(
    new_model(), features=dict, label=lambda point: point["y"]
)
predictions.map(lambda prediction: {"value": prediction.value}).write(
    write_redis_stream("redis://REDIS", "NAME")
)
predictions.expose("NAME")
