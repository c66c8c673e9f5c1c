import pytest
from hypothesis import given
from hypothesis import strategies as st

from provider_drift._formats.registry import parse_prompt
from provider_drift._prompts.diff import describe_change, find_field_change
from provider_drift._prompts.fields import render_fields
from provider_drift._sanitize import escape_text
from tests.support.analysis import parse_texts, seeded_settings

FILLER = "The shop sells bicycles, and repairs them within a week. "


def diff_fields(old, new, **options):
    change = find_field_change(old, new)
    return change and describe_change(change, **options)


def diff_texts(old, new, **options):
    return diff_fields(*(render_fields(parse_texts([text], "system")) for text in (old, new)), **options)


@seeded_settings
@given(st.text(), st.text(), st.text(), st.text())
def test_any_change_has_its_offset_and_printable_context(before, old, new, after):
    old_text, new_text = f"{before}<{old}{after}", f"{before}>{new}{after}"
    diff = diff_texts(old_text, new_text)
    assert diff.offset == len(before)
    assert all(line.isprintable() for line in diff.format_hunks())
    assert escape_text(f"{before[-20:]}<") in diff.hunks[0].old_excerpt
    assert escape_text(f"{before[-20:]}>") in diff.hunks[0].new_excerpt
    assert diff_texts(old_text, old_text) is None


@seeded_settings
@given(*[st.lists(st.sampled_from(["On ", "2031-01-09", "2031-01-10", "7", " ", FILLER])).map("".join)] * 2)
def test_diff_without_ends_has_the_values_that_group_changes(old, new):
    def list_values(diff):
        hunk_values = [(hunk.value_type, hunk.value_context) for hunk in diff.hunks[:1]]
        return diff.kind, diff.description, diff.offset, hunk_values

    texts = f"<{old}", f"<{new}>"
    assert list_values(diff_texts(*texts, finds_ends=False)) == list_values(diff_texts(*texts))


@pytest.mark.parametrize(
    ("new", "description"),
    [
        ("Tags: red, 12, blue", "the same text in another order"),
        ("Tags: blue, 21, red", "text edited"),
        ("Tags: blue, 13, red", "text edited"),
    ],
)
def test_reordering_needs_the_same_words(new, description):
    assert diff_texts("Tags: blue, 12, red", new).description == description


def test_separate_changes_get_separate_hunks():
    diff = diff_texts(
        *(
            f"{FILLER * 99}On {day}. {FILLER * 99}Visit {count}."
            for day, count in (("2031-01-09", 9), ("2031-01-10", 10))
        )
    )
    assert [hunk.value_type for hunk in diff.hunks] == ["a date", "a counter"]
    assert f"week. On 2031-01-10. {FILLER[:30]}" in diff.hunks[0].new_excerpt


@pytest.mark.parametrize(("old", "new"), [("Ann", "Bob"), ("gpt4", "gpt5"), ("1.5", "1.6"), ("May", "Bob")])
def test_other_text_gets_no_value_type(old, new):
    assert diff_texts(f"Use {old} now", f"Use {new} now").hunks[0].value_type is None


def test_output_is_short_for_long_different_texts():
    assert len("".join(diff_texts("a " * 10**6, "b, " * 10**6).format_hunks())) < 600


@pytest.mark.parametrize(
    ("old", "new", "field_path", "description"),
    [
        ({}, {"tools": [{"name": "f"}]}, "tools", "tool added (f)"),
        ({"tools": [{"name": "\x1b"}]}, {}, "tools", "tool removed (\\x1b)"),
        ({}, {"system": "Be brief."}, "system", "field added"),
        ({"system": "Be brief."}, {}, "system", "field removed"),
    ],
)
def test_field_that_only_one_prompt_has(old, new, field_path, description):
    messages = [{"role": "user", "content": [{"type": "image", "source": {"data": "AA"}}]}]
    diff = diff_fields(
        *(render_fields(parse_prompt("messages", each | {"messages": messages})) for each in (old, new))
    )
    assert (diff.field_path, diff.description) == (field_path, description)
