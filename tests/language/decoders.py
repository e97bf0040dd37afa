"""Small language models as Hugging Face folders, and the ways to run what they convert to."""

import functools
import json

import litert_lm
import numpy as np
import tokenizers
import torch
import transformers
from ai_edge_litert.interpreter import Interpreter
from harness import ROOT, tensorkiln

TEXT_FILE = ROOT / "crates/tensorkiln/src/language/passage.txt"
TEXT = TEXT_FILE.read_text()
SPECIAL = ["<unk>", "<s>", "</s>", "<|end|>", "<|user|>", "<|bot|>"]
START, STOP = 1, 3
VOCABULARY = 640
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": VOCABULARY,
}
GREEDY = litert_lm.SamplerConfig(top_k=1)


@functools.cache
def trained_tokenizer(marks_spaces):
    """Byte-level as in GPT-2, or with SentencePiece's mark for a space as in Llama 2."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    if marks_spaces:
        steps = tokenizers.decoders
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder = steps.Sequence([steps.Replace("▁", " "), steps.Fuse(), steps.Strip(" ", 1, 0)])
        alphabet = []
    else:
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
        alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    settings = {"vocab_size": VOCABULARY, "special_tokens": SPECIAL, "initial_alphabet": alphabet}
    tokenizer.train_from_iterator([TEXT], tokenizers.trainers.BpeTrainer(show_progress=False, **settings))
    return tokenizer.to_str()


def save_tokenizer(folder, template=None, *, adds_start=False, marks_spaces=False):
    inner = tokenizers.Tokenizer.from_str(trained_tokenizer(marks_spaces))
    if adds_start:
        inner.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", START)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def random_model(family="llama", **config):
    torch.manual_seed(0)
    tokens = {"bos_token_id": START, "eos_token_id": STOP, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(family, **({"initializer_range": 0.15} | SIZES | tokens | config))
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter) * (parameter.ndim == 1)
    return model


def save(folder, family="llama", **config):
    """Gives the model, which is then in `folder` with a tokenizer."""
    model = random_model(family, **config)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return model


def save_parrot(folder, tokenizer, reply, family="llama"):
    """A model that answers `reply` to anything, and stops. No token may come twice in the reply."""
    model = random_model(family, tie_word_embeddings=False, num_hidden_layers=1)
    tokens = [*tokenizer.encode(reply, add_special_tokens=False), STOP]
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.fill_(float("norm" in name))
        table = model.get_input_embeddings().weight
        table[:, 0] = 1
        for step, token in enumerate(tokens):
            model.lm_head.weight[token, step] = 9
            table[token] = torch.eye(len(table[0]))[step + 1]
    model.save_pretrained(folder)


def edit(path, remove=(), **changes):
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if key not in remove}))


def convert(folder, *flags, name="out.litertlm"):
    """Gives the file and the summary."""
    return folder / name, tensorkiln("convert", folder, "-o", folder / name, *flags)


def engine(bundle, backend=None):
    litert_lm.set_min_log_severity(litert_lm.LogSeverity.ERROR)
    return litert_lm.Engine(str(bundle), backend=backend or litert_lm.Backend.CPU(thread_count=1), cache_dir=":nocache")


def continuation(bundle, prompt, count):
    settings = {"apply_prompt_template": False, "sampler_config": GREEDY, "max_output_tokens": count}
    with engine(bundle) as opened, opened.create_session(**settings) as session:
        session.run_prefill([prompt])
        return session.run_decode().texts[0]


def predictions(file, tokens, plan, **options):
    """The logits of each decode, by position. `plan` lists signatures, each with the number of tokens that it gets."""
    interpreter = Interpreter(model_path=str(file), **options)
    caches, found, start = {}, {}, 0
    for key, count in plan:
        runner = interpreter.get_signature_runner(key)
        inputs = {name: np.zeros(port["shape"], port["dtype"]) for name, port in runner.get_input_details().items()}
        inputs["tokens"][0, :count] = tokens[start : start + count]
        inputs["input_pos"][:count] = range(start, start + count)
        inputs["mask"][:] = -0.7 * np.finfo(np.float32).max
        for row in range(count):
            inputs["mask"][0, 0, row, : start + row + 1] = 0
        caches = runner(**(inputs | caches))
        if "logits" in caches:
            found[start] = caches.pop("logits")[0, 0]
        start += count
    return found


def error_against(model, file, plan=None, **options):
    """How far the logits are from those of `transformers`, as a share of their spread."""
    decode = [("decode", 1)]
    plan = plan or [*decode, ("prefill_128", 125), *decode * 4, ("prefill_32", 32), ("prefill_32", 7), *decode * 2]
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=sum(count for _, count in plan))
    found = predictions(file, tokens, plan, **options)
    with torch.no_grad():
        expected = model(torch.from_numpy(tokens)[None]).logits[0, list(found)].numpy()
    return np.std(np.stack(list(found.values())) - expected) / np.std(expected)
