"""The arguments and variables that enable autofix."""

import pytest

from provider_drift._settings import read_settings

BOTH = {"affinity", "markers"}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, set()),
        (False, set()),
        ([], set()),
        (True, BOTH),
        (["markers"], {"markers"}),
        ("affinity", {"affinity"}),
    ],
)
def test_autofix_argument(value, expected):
    assert read_settings({"autofix": value}).autofix == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", set()), ("Off", set()), ("0", set()), (" TRUE\r\n", BOTH), ("Markers, affinity,", BOTH)],
)
def test_autofix_variable(monkeypatch, text, expected):
    monkeypatch.setenv("PROVIDER_DRIFT_AUTOFIX", text)
    assert read_settings({}).autofix == expected
    assert read_settings({"autofix": False}).autofix == set()


@pytest.mark.parametrize(("text", "expected"), [("", 0), ("0.1", 0.1), (" 25 % ", 0.25), ("1", 1)])
def test_holdout_variable(monkeypatch, text, expected):
    monkeypatch.setenv("PROVIDER_DRIFT_AUTOFIX_HOLDOUT", text)
    assert read_settings({}).autofix_holdout == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("autofix", value) for value in ("marker", ["affinity", "pin"], [1], 2)),
        *(("autofix_holdout", value) for value in (10, -0.1, True, "nan", "a tenth", [0.1])),
    ],
)
def test_invalid_value_names_its_setting(name, value):
    with pytest.raises((TypeError, ValueError), match=f"^{name} must be"):
        read_settings({name: value})
