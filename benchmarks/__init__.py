"""The benchmark behind docs/performance.md. `benchmarks/run` starts one module of this package per section."""

import os
from pathlib import Path

ROOT = Path(__file__).parent.parent
BINARY = Path(os.environ.get("TENSORKILN", ROOT / "target/release/tensorkiln"))
CACHE = ROOT / "target/benchmarks"
