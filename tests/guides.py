"""Runs the Python of a guide, which checks its own results."""

import re
from pathlib import Path


def run(name):
    page = Path(__file__).parent.parent / f"docs/guides/{name}.md"
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    assert "assert_allclose" in code
    exec(compile(code, page, "exec"), {"__name__": "guide"})
