from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler.events.durations import parse_duration, timestamp
from scheduler.events.errors import InvalidEvent
from scheduler.events.quantities import parse_quantity, show, to_decimal
from scheduler.specs.versions import compile_range

near_misses = st.text("0123456789.,-+eE kKmMgGiIbB*<>=!vrcsh\u0663\n", max_size=14) | st.text()


@pytest.mark.parametrize(
    ("value", "resource", "decimal"),
    [
        (2, "cpu", "2"),
        ("500m", "cpu", "0.5"),
        ("10k", "x", "10000"),
        (0.1 + 0.2, "cpu", "0.3"),
        (9e12, "x", "9000000000000"),
        ("1.5GiB", "memory", "1610612736"),
        ("512Mi", "memory", "536870912"),
        ("2 GB", "disk", "2000000000"),
        ("2gib", "disk", "2147483648"),
        ("1.1MiB", "memory", "1153434"),
        (0, "memory", "0"),
    ],
)
def test_quantities(value, resource, decimal):
    assert to_decimal(parse_quantity(value, "f", resource)) == decimal


@pytest.mark.parametrize(
    ("value", "resource", "cure"),
    [
        (-1, "cpu", "negative"),
        (0.0005, "cpu", "finer"),
        ("9.1e12", "x", "over the limit"),
        ("1,5", "cpu", "not a quantity"),
        (512, "memory", '"512MiB"'),
        (16, "memory", '"16GiB"'),
        ("256m", "memory", '"256MiB"'),
        (2**53 + 1, "disk", "8PiB"),
    ],
)
def test_bad_quantities(value, resource, cure):
    with pytest.raises(InvalidEvent, match=f"^f: .*{cure}"):
        parse_quantity(value, "f", resource)


@given(st.integers(0, 9 * 10**15))
def test_every_amount_survives_being_written(thousandths):
    assert parse_quantity(to_decimal(thousandths), "f") == thousandths


@given(st.integers(2**21, 2**53))
def test_a_size_is_never_shown_larger_than_it_is(size):
    assert 0.98 * size <= parse_quantity(show("disk", size * 1000), "f", "disk") / 1000 <= size + 1


@given(near_misses | st.floats() | st.integers(), st.sampled_from(["cpu", "memory"]))
def test_any_value_is_a_quantity_in_range_or_is_refused(value, resource):
    with suppress(InvalidEvent):
        assert 0 <= parse_quantity(value, "f", resource) <= 2**53 * 1000
    with suppress(InvalidEvent):
        assert parse_duration(value, "f") >= 0


@pytest.mark.parametrize(
    ("value", "seconds"), [(30, 30), ("500ms", 0.5), ("5m", 300), ("1h30m", 5400)]
)
def test_durations(value, seconds):
    assert parse_duration(value, "f") == seconds


@pytest.mark.parametrize(
    ("label", "wanted", "passes"),
    [
        ("6.10.7-200.fc40", ">=6.9,<7", True),
        ("6.8", ">=6.9", False),
        ("v1.2", "==1.2.0", True),
        ("2.0-rc1", ">=2.0", False),
        ("6.10.7", "==6.10.*", True),
        ("unknown", "!=1", False),
    ],
)
def test_versions(label, wanted, passes):
    assert compile_range(wanted, "f")(label) is passes


@given(near_misses, near_misses)
def test_any_text_is_a_version_range_or_is_refused(wanted, label):
    assert compile_range(">=0.0.1", "f")(label) != compile_range("<0.0.1", "f")(
        label
    ) or not compile_range("!=9.9.9.9", "f")(label)
    with suppress(InvalidEvent):
        assert compile_range(wanted, "f")(label) in (True, False)


@given(st.integers(0, 4 * 10**15))
def test_a_timestamp_is_utc_cut_to_milliseconds(microseconds):
    moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds // 10 * 10)

    assert timestamp(moment.timestamp()) == f"{moment:%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"
