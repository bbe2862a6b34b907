"""Which part of a dataset a file or a folder is, by its name."""

import re
from collections.abc import Iterable
from typing import Literal, cast

Role = Literal["train", "test", "other"]

_PART = re.compile(
    r"\b(?:(?P<train>train(ing)?)|(?P<test>test(ing)?)"
    r"|(?P<other>val(id(ation)?)?|dev|pred(ict)?|unlabell?ed))(?=\b|set|data|im)"
)
_FILLER = re.compile(r"\s|\d|data|sets?|split|samples|files|folder|images?|imgs?|pictures|photos")


def words(name: str) -> str:
    """In lower case with spaces between: "seg_trainData2" gives "seg train data 2"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return " ".join(re.findall(r"[^\W\d_]+|\d+", spaced))


def part_and_rest(name: str) -> tuple[Role | None, str]:
    """The part that a name speaks of, and what else it says."""
    if not (found := _PART.search(text := words(name))):
        return None, text
    return cast(Role, found.lastgroup), _FILLER.sub("", text[: found.start()] + text[found.end() :])


def is_plain(name: str) -> bool:
    """Whether the name is a part's word alone, such as train or Testing."""
    return bool(_PART.fullmatch(name.lower()))


def roles(names: Iterable[str]) -> dict[str, Role]:
    """The parts among names that lie side by side.

    A part's name says nothing else, as training_set does, or only what another part's name says
    too, as seg_train does beside seg_test.

    >>> roles(["Train Data", "test tube", "seg_val", "seg_test"])
    {'Train Data': 'train', 'seg_val': 'other', 'seg_test': 'test'}
    """
    said = {name: (role, rest) for name in names for role, rest in [part_and_rest(name)] if role}
    distinct = set(said.values())
    return {
        name: role
        for name, (role, rest) in said.items()
        if not rest or any(other != role and same == rest for other, same in distinct)
    }
