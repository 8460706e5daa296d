"""The options that describe what to certify."""

import pytest

from dropweights.cli.target import read_notes, read_target
from dropweights.errors import InputError
from dropweights.release.manifest import Target


@pytest.mark.parametrize(
    ("given", "option"),
    [
        ({"alpha": 5.0}, "--alpha"),
        ({"miss_cap": ["a=none", "B=25%"]}, "--miss-cap for b"),
        ({"sensitivity": ["a=90"]}, "--sensitivity for a"),
        ({"prevalence": ["a=none"]}, "--prevalence for a"),
    ],
)
def test_what_is_not_a_share_is_refused_by_the_name_of_its_option(given, option):
    with pytest.raises(InputError, match=f"^{option} must be above 0 and below 1"):
        read_target(given, ["a", "b"], Target(miss_caps={"b": None}))


def test_notes_in_another_encoding_are_refused_and_not_garbled(tmp_path):
    (tmp_path / "notes.md").write_text("Universitätsklinik", "cp1252")
    with pytest.raises(InputError, match="is not UTF-8"):
        read_notes(tmp_path / "notes.md")
