"""SmolLM2-135M-Instruct, which is downloaded from Hugging Face, as the guide converts it."""

import re

import decoders
import manual
import pytest
import transformers
from harness import tensorkiln
from huggingface_hub import snapshot_download

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is the capital of France?", "And of Spain?"]


@pytest.fixture(scope="module")
def folder():
    return snapshot_download(NAME, allow_patterns=["*.json", "model.safetensors"])


def replies(bundle):
    with decoders.engine(bundle) as engine, engine.create_conversation(sampler_config=decoders.GREEDY) as chat:
        return [chat.send_message(question, max_output_tokens=30)["content"][0]["text"] for question in QUESTIONS]


def test_a_chat_in_floats_is_that_of_transformers(folder, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    tokenizer, messages = transformers.AutoTokenizer.from_pretrained(folder), []
    for question in QUESTIONS:
        messages.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        tokens = model.generate(**prompt, do_sample=False, max_new_tokens=30)[0, prompt["input_ids"].shape[1] :]
        messages.append({"role": "assistant", "content": tokenizer.decode(tokens, skip_special_tokens=True)})
    tensorkiln("convert", folder, "-o", tmp_path / "model.litertlm")
    assert replies(tmp_path / "model.litertlm") == [message["content"] for message in messages[1::2]]


def test_the_first_command_of_the_guide_loses_under_two_percent(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / NAME.split("/")[1]).symlink_to(folder)
    _, convert, _ = manual.commands(manual.blocks("docs/guides/language-models.md")[0])
    summary = manual.shell(f"{convert} --verify")
    assert abs(float(re.search(r"perplexity .* \((.*)%\)", summary)[1])) < 2
    assert (tmp_path / "model.litertlm").stat().st_size < 140e6
    first, second = replies(tmp_path / "model.litertlm")
    assert "Paris" in first
    assert "Madrid" in second
