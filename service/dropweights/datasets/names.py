"""The names of classes, groups and splits, as people type them."""

import string
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches

from dropweights.errors import InputError

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "calibration": "calibration",
    "test": "test",
    "testing": "test",
}
"""Each spelling of the splits that commands choose by themselves, and the split that it means."""

_ALIKE = 0.75
"""Two swapped letters leave this much of a name of four."""


def tidy(text: str) -> str:
    """`text` with composed accents, single spaces inside and none around."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def fold(text: str) -> str:
    """Equal for names that differ only in letter case, spacing, or how their letters are stored."""
    spaced = tidy(unicodedata.normalize("NFKC", text))
    return tidy("".join(filter(str.isprintable, spaced))).casefold()


def word(text: str) -> str:
    """Equal for headings such as `Image ID`, `image_id` and `ImageId`."""
    return "".join(filter(str.isalnum, fold(text)))


def one_spelling(names: Iterable[str]) -> list[str]:
    """Each name in the commonest of the spellings that fold to the same."""
    tidied = [tidy(name) for name in names]
    chosen: dict[str, str] = {}
    spelling = {it: chosen.setdefault(fold(it), it) for it, _ in Counter(tidied).most_common()}
    return [spelling[name] for name in tidied]


def class_named(name: str, classes: Sequence[str], where: str) -> str:
    """The class that `name` means, in any letter case. `where` is the option or key that has it."""
    for known in classes:
        if fold(known) == fold(name):
            return known
    raise InputError(f"{where}: there is no class {name!r}; the classes are {', '.join(classes)}")


def split_name(name: str) -> str:
    return SPLITS.get(fold(name), fold(name))


def resembled(name: str, others: Iterable[str]) -> str | None:
    """The one of `others` that `name` could be a typo of."""
    folded = {fold(other): other for other in others}
    alike = get_close_matches(fold(name), folded, n=1, cutoff=_ALIKE)
    return folded[alike[0]] if alike else None


def mistyped_split(split: str, splits: Collection[str]) -> str | None:
    """The usual split, among the data's `splits`, that `split` may be a typo of.

    A digit or a second word, as in `test2` or `test-b`, sets a name apart on purpose.
    """
    bare = split.strip(string.punctuation)
    if split in SPLITS or not bare.isalpha() or bare in ("eval", "evaluation"):
        return None
    near = (it for it, meant in SPLITS.items() if meant in splits and abs(len(it) - len(bare)) < 2)
    alike = resembled(bare, near)
    return alike and SPLITS[alike]


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(map(repr, names[:most])) + (", ..." if len(names) > most else "")
