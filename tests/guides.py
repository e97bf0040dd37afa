"""Runs the Python of a guide, which checks its own results."""

import re
from pathlib import Path


def run(name):
    page = Path(__file__).parent.parent / f"docs/guides/{name}.md"
    parts = re.split(r"(?<=```python\n)(.*?)(?=```)", page.read_text(), flags=re.DOTALL)
    # The code keeps its line numbers, by which tf.function finds its source.
    code = "".join(part if at % 2 else "\n" * part.count("\n") for at, part in enumerate(parts))
    assert "assert_allclose" in code
    exec(compile(code, page, "exec"), {"__name__": "guide"})
