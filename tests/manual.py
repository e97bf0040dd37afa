"""Follows a page of the manual as a reader would, in a folder that holds the models that the page names.

- Each `sh` and `python` block runs, in order. The Python blocks of a page share their variables.
- A `text` block is the output of the block before it. `...` stands for any text, and a number for any number. If it
  starts with `error:`, the command must fail.
- A `json` block is saved as the file that the paragraph before it names.
- Whatever cannot run must be listed in `CANNOT_RUN`.
"""

import contextlib
import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from harness import BINARY, ROOT
from markdown_it import MarkdownIt

# By the start of a command, or of a block in another language.
CANNOT_RUN = {
    "cargo ": "it builds the project, which scripts/test and scripts/test-packages do",
    "pip install ": "it installs packages; scripts/test-packages tries the wheel",
    "scripts/": "it sets up or runs these tests",
    "hf download ": "it needs the network; tests/language/test_pretrained.py converts that model",
    "litert-lm run ": "it is an interactive chat",
    '#include "ops.h"': "it needs the source of TFLite Micro; test_manual.py checks its names and its arena",
    "size_t NAME_": "it declares functions; tests/native/driver.c calls them",
    "tensorkiln_pool pool": "it is a fragment; tests/native compiles examples/native/pool.c",
}
# The pages that need the packages of .venv-torch, and the parts of docs/troubleshooting.md that do.
PYTORCH_PAGES = ["docs/guides/pytorch.md", "docs/pytorch.md"]
ONNX_PAGES = ["docs/guides/onnx.md", "docs/onnx.md"]
LANGUAGE_PAGES = ["docs/guides/language-models.md", "docs/language-models.md"]
TORCH_TOPICS = ["PyTorch", "ONNX", "Language models"]
# These are about building, measuring and extending the project, or are generated. All others are followed.
OTHER_PAGES = [f"docs/{name}.md" for name in ("architecture", "extending", "install", "ops", "passes", "performance")]
ALL_PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
PAGES = [page for page in ALL_PAGES if page not in OTHER_PAGES]
NUMBER = r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:e-?\d+)?(?!\w)"


class Block(NamedTuple):
    page: str
    line: int
    language: str
    code: str
    lead: str
    """The paragraph before it."""


def parse(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def blocks_in(page, tokens):
    lead = ""
    for token in tokens:
        if token.type == "inline":
            lead = token.content
        elif token.type in ("fence", "code_block"):
            yield Block(page, token.map[0] + 1, token.info, token.content, lead)


def blocks(page):
    return list(blocks_in(page, parse(page)))


def commands(block):
    """Those of an `sh` block, each on one line."""
    lines = re.sub(r" *\\\n *", " ", block.code).splitlines()
    return [re.sub(r"^cargo run --release -- ", "tensorkiln ", line) for line in lines if line.strip()]


def pattern(quoted):
    """The regular expression for quoted output."""

    def literal(text):
        return r"\s+".join(map(re.escape, re.split(r"\s+", text)))

    def with_numbers(text):
        return NUMBER.join(map(literal, re.split(NUMBER, text)))

    return re.compile(".*?".join(map(with_numbers, re.split(r"\s*\.\.\.\s*", quoted.strip()))), re.DOTALL)


def add_command(name, *words):
    """Puts a command on the PATH of the blocks that run in the current folder."""
    Path(".bin").mkdir(exist_ok=True)
    Path(".bin", name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    Path(".bin", name).chmod(0o755)


def shell(script, status=0):
    """Gives all that it prints."""
    add_command("tensorkiln", BINARY)
    add_command("python", "env", f"PYTHONPATH={ROOT / 'python'}", sys.executable)
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        env=os.environ | {"PATH": f"{Path('.bin').absolute()}:{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=300,
    )
    assert done.returncode == status, f"{script}\n{done.stdout}"
    return done.stdout


def python(block, variables):
    # The code keeps its line numbers, by which tf.function and torch.export find its source.
    code = compile("\n" * block.line + block.code, ROOT / block.page, "exec")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, variables)
    return printed.getvalue()


def run(steps):
    """Runs blocks in the current folder. Gives all that they printed."""
    variables, outputs, output = {"__name__": "manual"}, [], None
    for at, block in enumerate(steps):
        place = f"{block.page}:{block.line}"
        earlier, output = output, None
        if block.language == "sh":
            fails = any(it.language == "text" and it.code.startswith("error:") for it in steps[at + 1 : at + 2])
            if script := "\n".join(it for it in commands(block) if not it.startswith(tuple(CANNOT_RUN))):
                output = shell(script, status=int(fails))
        elif block.language == "python":
            output = python(block, variables)
        elif block.language == "json":
            Path(re.findall(r"`(\w+\.json)`", block.lead)[-1]).write_text(block.code)
        elif block.language == "text" and earlier is not None:
            assert pattern(block.code).fullmatch(earlier.strip()), f"{place}: the output is\n{earlier}"
        else:
            assert block.code.startswith(tuple(CANNOT_RUN)), f"{place}: this block is not tested"
        outputs.append(output or "")
    return "".join(outputs)


def follow(page):
    return run(blocks(page))
