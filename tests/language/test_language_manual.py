"""The manual's pages and troubleshooting entries for language models, on small models under the names that it uses."""

import shutil
from pathlib import Path

import decoders
import manual
import pytest
import torch
import transformers
import troubleshooting
from troubleshooting import Mistake

CONVERT = "tensorkiln convert my_llm -o model.litertlm"
CONFIG = Path("my_llm/config.json")
TEMPLATE = "{% for message in messages %}<|user|>{{ message.content }}<|end|>{% endfor %}<|bot|>"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    decoders.save(Path("my_llm"), num_hidden_layers=1, max_position_embeddings=8192)
    decoders.save_tokenizer("my_llm", TEMPLATE)
    Path("SmolLM2-135M-Instruct").symlink_to("my_llm")
    shutil.copy(decoders.TEXT_FILE, "text.txt")


@pytest.mark.parametrize("page", manual.LANGUAGE_PAGES)
def test_page(page):
    manual.follow(page)
    assert decoders.continuation("model.litertlm", "The", 4)


def convert_gpt2():
    config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=64, bos_token_id=1, eos_token_id=1)
    transformers.GPT2LMHeadModel(config).save_pretrained("my_llm")
    return manual.shell(CONVERT, status=1)


def convert_with_an_unknown_key():
    decoders.edit(CONFIG, tuned_by="a tool")
    return manual.shell(CONVERT, status=1)


def remove_the_key():
    decoders.edit(CONFIG, remove=["tuned_by"])
    manual.shell(CONVERT)


def convert_a_pickle():
    torch.save(transformers.AutoModelForCausalLM.from_pretrained("my_llm").state_dict(), "my_llm/pytorch_model.bin")
    return manual.shell(f"rm my_llm/model.safetensors; {CONVERT}", status=1)


MISTAKES = {
    "an unknown architecture": Mistake(convert_gpt2, then="tensorkiln inspect model.tflite | grep 'output.*logits'"),
    "may change what the model computes": Mistake(convert_with_an_unknown_key, then=remove_the_key),
    "this folder has only pickled weights": Mistake(convert_a_pickle, then=CONVERT),
    "the activations of a language model stay in floats": Mistake(f"{CONVERT} --quantize int8"),
}
TROUBLES = troubleshooting.under("Language models")


@pytest.mark.parametrize("words", TROUBLES | MISTAKES)
def test_trouble(words):
    troubleshooting.make_and_cure(TROUBLES[words], MISTAKES[words])
