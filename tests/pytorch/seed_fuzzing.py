"""Makes first inputs for the fuzz targets of `.pt2`, from the files in a folder."""

import json
import sys
import zipfile
from pathlib import Path

ENDINGS = ["models/model.json", "weights_config.json", "constants_config.json"]
LONGEST = 1 << 14


def line(archive, ending):
    (name,) = (name for name in archive.namelist() if name.endswith(ending))
    content = json.loads(archive.read(name), object_hook=lambda it: it | {"metadata": {}} if "target" in it else it)
    return json.dumps(content, separators=(",", ":"))


def main(models, corpus):
    for target in ("pt2_archive", "pt2_program"):
        (corpus / target).mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(sorted(models.rglob("*.pt2"))):
        if path.stat().st_size < LONGEST:
            (corpus / f"pt2_archive/{number}").write_bytes(path.read_bytes())
        try:
            with zipfile.ZipFile(path) as archive:
                lines = "\n".join(line(archive, ending) for ending in ENDINGS)
        except (zipfile.BadZipFile, ValueError):
            continue
        if len(lines) < LONGEST:
            (corpus / f"pt2_program/{number}").write_text(lines)


main(Path(sys.argv[1]), Path(sys.argv[2]))
