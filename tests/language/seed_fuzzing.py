"""Makes first inputs for the fuzz targets of Hugging Face folders, bundles and chat templates."""

import json
import struct
import sys
import tempfile
from pathlib import Path

import decoders
from test_chat import PLAIN, TEMPLATES
from test_families import CASES

TINY = {"hidden_size": 16, "intermediate_size": 2, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 4}
FILES = ["config.json", "generation_config.json", "tokenizer_config.json"]


def shrunk(bundle):
    """Its header, and the start of its metadata for every section. The fuzzer is slow on large inputs."""
    header, length = bytearray(bundle[:512]), 64
    numbers = struct.unpack("<64Q", header)
    for at, number in enumerate(numbers[:-1]):
        if number and number % 16384 == 0 and number < numbers[at - 1] <= len(bundle):
            struct.pack_into("<2Q", header, 8 * (at - 1), 512 + length, 512)
    return header + bundle[16384:][:length]


def main(corpus):
    def keep(target, name, content):
        (corpus / target).mkdir(parents=True, exist_ok=True)
        (corpus / target / name).write_bytes(content)

    for name, template in TEMPLATES.items():
        keep("chat_template", name, template.encode())
    for name, (family, config) in CASES.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            decoders.save(folder, family, **(config | TINY | {"num_key_value_heads": 1}))
            decoders.edit(folder / "tokenizer_config.json", chat_template=PLAIN)
            lines = [json.dumps(json.loads((folder / file).read_text())).encode() for file in FILES]
            keep("hf_folder", name, b"\n".join([*lines, (folder / "model.safetensors").read_bytes()]))
            keep("litertlm", name, shrunk(decoders.convert(folder)[0].read_bytes()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
