import pytest

from fitonce import InputError
from fitonce.storage.units import parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "size"), [("768MiB", 768 << 20), ("2 GB", 2 * 10**9), ("1.5g", 3 << 29), (4096, 4096)]
)
def test_sizes_are_read_in_their_units(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("text", "seconds"), [("30s", 30), ("10 Min", 600), ("1h 30m", 5400), ("08:00:01", 28_801), (2, 2), (1e-5, 1e-5)]
)
def test_durations_are_read_in_their_units(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0s", "-1", "10:30", "1h30", "3 months", "1,5h", True, float("nan")])
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(InputError, match="length of time"):
        parse_duration(text)
