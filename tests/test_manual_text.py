"""The links of all Markdown files, the code and flags that the manual quotes, and the harness that follows it."""

import functools
import re
import subprocess
from collections import Counter
from urllib.parse import unquote, urlsplit

import manual
import pytest
from harness import BINARY, ROOT, tensorkiln

SUBCOMMANDS = ["convert", "compile", "run", "inspect", "opt"]
FLAG = r"(?<![\w-])--[a-zA-Z][\w-]*"
# Flags of other programs that the manual names outside a block of commands.
FOREIGN_FLAGS = {"--features", "--path", "--release"}


def markdown_files():
    listed = subprocess.run(["git", "ls-files", "*.md"], cwd=ROOT, capture_output=True, text=True).stdout
    return sorted({*listed.splitlines(), *manual.ALL_PAGES})


def source_files(folder):
    return [file for file in folder.rglob("*") if file.suffix in (".rs", ".mlir")]


def inline(page):
    return [child for token in manual.parse(page) for child in token.children or []]


@functools.cache
def anchors(path):
    """As GitHub makes them from the headings."""
    tokens, counts = manual.parse(path), Counter()
    for at, token in enumerate(tokens):
        if token.type == "heading_open":
            text = "".join(it.content for it in tokens[at + 1].children)
            counts[re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")] += 1
    return {f"{name}-{at}" if at else name for name, count in counts.items() for at in range(count)}


@pytest.mark.parametrize("page", markdown_files())
def test_links_resolve(page):
    def resolves(link):
        path = (ROOT / page).parent / unquote(link.path) if link.path else ROOT / page
        return path.exists() and (not link.fragment or unquote(link.fragment) in anchors(path))

    links = [
        urlsplit(it.attrs.get("href") or it.attrs["src"]) for it in inline(page) if it.type in ("link_open", "image")
    ]
    assert [link.geturl() for link in links if not link.scheme and not resolves(link)] == []


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/extending.md"])
def test_quoted_code_is_in_the_source(page):
    files = [file for top in ("crates", "examples/dsp-dialect") for file in source_files(ROOT / top)]
    source = " ".join(word for file in files for word in file.read_text().split())
    quotes = [" ".join(block.code.split()) for block in manual.blocks(page) if block.language in ("rust", "mlir")]
    assert quotes
    assert [quote for quote in quotes if quote not in source] == []


def flags_in_the_manual():
    def our_commands(page):
        lines = (line for block in manual.blocks(page) if block.language == "sh" for line in manual.commands(block))
        return [line for line in lines if re.match("(python -m )?tensorkiln ", line)]

    spans = [it.content for page in manual.PAGES for it in inline(page) if it.type == "code_inline"]
    commands = [line for page in manual.PAGES for line in our_commands(page)]
    return set(re.findall(FLAG, "\n".join(spans + commands)))


def flags_in_the_help():
    helps = [tensorkiln("--help"), *(tensorkiln(name, "--help") for name in SUBCOMMANDS)]
    return set(re.findall(rf"^ +(?:-\w, )?({FLAG})", "\n".join(helps), re.MULTILINE))


def is_accepted(flag):
    """Aliases and the flags of `tflite_convert` are not all in the help."""
    done = subprocess.run([BINARY, "convert", flag], capture_output=True, text=True)
    return "unexpected argument" not in done.stderr


def test_the_manual_names_every_flag():
    assert {"--version", "--quantize", "--triple"} < flags_in_the_help()
    assert flags_in_the_help() - flags_in_the_manual() == set()


def test_every_flag_of_the_manual_exists():
    assert not is_accepted("--no-such-flag")
    passes = set(re.findall(f"^{FLAG}", tensorkiln("opt", "--list-passes"), re.MULTILINE))
    unlisted = flags_in_the_manual() - flags_in_the_help() - passes - FOREIGN_FLAGS
    assert {flag for flag in unlisted if not is_accepted(flag)} == set()


@pytest.mark.parametrize(
    "steps",
    [
        [("sh", "false\ntrue")],
        [("sh", "false | true")],
        [("python", "assert 1 == 2")],
        [("sh", "echo 5 ops of int8"), ("text", "7 ops of int4")],
        [("sh", "echo one; echo two"), ("text", "one")],
        [("sh", "echo error: none"), ("text", "error: none")],
        [("sh", "cargo build"), ("text", "...")],
        [("text", "alone")],
        [("bash", "true")],
    ],
)
def test_a_wrong_or_untested_block_fails(steps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError):
        manual.run([manual.Block("README.md", 1, language, code, "") for language, code in steps])
