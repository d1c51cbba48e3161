"""Hypothesis strategies for Polars columns of every type, and helpers to give frames to a sink."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import polars as pl
from hypothesis import strategies as st

from rainband.connectors import Parcel
from tests.connectors.contract import stored

AWKWARD_TEXT = ["", "=1+1", " @x", "-1.5", "-1\n", "+x", "\t", "\x1c=", 'a,"b"\r\n', "1e+5", "-٣"]
TEXT = st.sampled_from(AWKWARD_TEXT) | st.text(max_size=5)
NAMES = st.sampled_from(["a", "b", "", "^a.*$", "*", '=x,"y"'])
_WHOLE_MILLISECONDS = st.integers(0, 2 * 10**12).map(lambda n: timedelta(milliseconds=n))
_INSTANTS = st.datetimes(datetime(1975, 1, 1), datetime(2037, 1, 1), timezones=st.just(UTC))  # noqa: DTZ001


def _decimals(digits, scale):
    numbers = st.integers(1 - 10**digits, 10**digits - 1) | st.integers(-9, 9)
    return numbers.map(lambda number: Decimal(f"{number}e-{scale}"))


_SCALARS = [
    (pl.Null(), st.none()),
    (pl.Boolean(), st.booleans()),
    (pl.Int8(), st.integers(-128, 127)),
    (pl.Int64(), st.integers(-(2**63), 2**63 - 1)),
    (pl.UInt64(), st.integers(0, 2**64 - 1)),
    (pl.Float32(), st.floats(width=32)),
    (pl.Float64(), st.floats()),
    (pl.String(), TEXT),
    (pl.Categorical(), TEXT),
    (pl.Enum(AWKWARD_TEXT), st.sampled_from(AWKWARD_TEXT)),
    (pl.Binary(), st.binary(max_size=5)),
    (pl.Decimal(12, 2), _decimals(12, 2)),
    (pl.Decimal(38, 10), _decimals(38, 10)),
    (pl.Date(), st.dates()),
    (pl.Time(), st.times()),
    (pl.Datetime("us"), st.datetimes()),
    (pl.Datetime("ms", "UTC"), _WHOLE_MILLISECONDS.map(datetime.fromtimestamp(0, UTC).__add__)),
    (pl.Datetime("ns", "Europe/London"), _INSTANTS),
    (pl.Datetime("us", "America/St_Johns"), _INSTANTS),
    (pl.Duration("ms"), _WHOLE_MILLISECONDS),
    (pl.Duration("ns"), st.timedeltas(timedelta(-999), timedelta(999))),
]


def _nested(inner):
    def lists(typed):
        return pl.List(typed[0]), st.lists(st.none() | typed[1], max_size=3)

    def arrays(typed):
        return pl.Array(typed[0], 2), st.lists(typed[1], min_size=2, max_size=2)

    def maps(typed):
        return pl.Map(pl.Int64, typed[0]), st.dictionaries(st.integers(0, 9), typed[1], max_size=2)

    def structs(fields):
        values = {name: st.none() | values for name, (_, values) in fields.items()}
        dtype = pl.Struct({name: dtype for name, (dtype, _) in fields.items()})
        return dtype, st.fixed_dictionaries(values)

    fields = st.dictionaries(NAMES, inner, min_size=1, max_size=2)
    return inner.map(lists) | inner.map(arrays) | inner.map(maps) | fields.map(structs)


_TYPED_VALUES = st.sampled_from(_SCALARS) | st.recursive(
    st.sampled_from(_SCALARS), _nested, max_leaves=3
)


@st.composite
def dataframes(draw):
    height, columns = draw(st.integers(1, 4)), {}
    for name in draw(st.lists(NAMES, min_size=1, max_size=3, unique=True)):
        dtype, values = draw(_TYPED_VALUES)
        rows = draw(st.lists(values | st.none(), min_size=height + 1, max_size=height + 1))
        columns[name] = pl.Series(rows, dtype=dtype)[1:]  # A slice, as many frames in a flow are.
    return pl.DataFrame(columns)


def parcel_of(run, *batches):
    """Prepare each batch, which is a frame or a list of rows."""
    sink, items = run.harness.sink(), []
    for batch in batches:
        is_frame = isinstance(batch, pl.DataFrame)
        items += sink.prepare_dataframe(batch) if is_frame else map(sink.prepare, batch)
    return Parcel(stored(items), run.rows)


def write(run, *batches):
    parcel = parcel_of(run, *batches)
    run.position = stored(run.sink.write(parcel))
    run.rows += len(parcel.rows)
