"""Makes the mistakes that docs/troubleshooting.md describes, and applies its cures.

A message is the code in an entry's heading. An entry without one describes a symptom, and goes by its heading.
"""

import itertools
import shutil
from collections.abc import Callable
from typing import NamedTuple

import manual

PAGE = "docs/troubleshooting.md"


class Mistake(NamedTuple):
    make: str | Callable
    """A command that must fail, or a function that gives the message. For a symptom, a function that asserts it."""
    model: str | None = None
    """The model that stands in for `my_model`."""
    then: str | Callable | None = None
    """What must succeed after the entry's own blocks: a cure that it gives in words, or a check of the result."""


class Trouble(NamedTuple):
    words: str
    is_message: bool
    topic: str
    cure: list[manual.Block]


def troubles():
    tokens, topic = manual.parse(PAGE), None
    starts = [at for at, token in enumerate(tokens) if token.type == "heading_open"]
    for start, end in itertools.pairwise([*starts, len(tokens)]):
        entry, heading = tokens[start:end], tokens[start + 1]
        cure = list(manual.blocks_in(PAGE, entry))
        if entry[0].tag != "h3":
            assert not cure, f"the blocks under {heading.content!r} belong to no entry"
            topic = heading.content
        messages = [it.content for it in heading.children if it.type == "code_inline"]
        yield from (Trouble(message, True, topic, cure) for message in messages)
        if entry[0].tag == "h3" and not messages:
            yield Trouble(heading.content, False, topic, cure)


def under(*topics):
    return {trouble.words: trouble for trouble in troubles() if trouble.topic in topics}


def make_and_cure(trouble, mistake):
    """Works in the current folder."""
    if mistake.model:
        shutil.rmtree("my_model", ignore_errors=True)
        shutil.copytree(mistake.model, "my_model")
    said = mistake.make() if callable(mistake.make) else manual.shell(mistake.make, status=1)
    if trouble.is_message:
        assert manual.pattern(trouble.words).search(said), said
    assert trouble.cure or mistake.then, "nothing tries the cure"
    manual.run(trouble.cure)
    if callable(mistake.then):
        mistake.then()
    elif mistake.then:
        manual.shell(mistake.then)
