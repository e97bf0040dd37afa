"""Pretrained classifiers give the right names through MediaPipe Tasks. It downloads them from Hugging Face."""

import numpy as np
import pytest
import tensorkiln
import timm
import torch
import transformers
from mediapipe_tasks import run_task
from PIL import Image
from runtimes import installed

# Photographs that scikit-image ships, with the classes of ImageNet that fit them.
PHOTOS = {"chelsea.png": {"tabby", "tiger cat", "Egyptian cat"}, "coffee.png": {"espresso", "cup"}}
SENTENCES = {"A wonderful, moving film.": "POSITIVE", "Dull and much too long!": "NEGATIVE"}


def best(result):
    (scores,) = result
    return max(scores, key=scores.get)


def convert_resnet(path, samples=None):
    """Quantizes it if there are `samples`. Gives the module, its labels, and what turns pixels into its input."""
    module = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    mean, std = (255 * np.float32(module.pretrained_cfg[name]) for name in ("mean", "std"))
    labels = [timm.data.ImageNetInfo().index_to_description(at).split(",")[0] for at in range(1000)]
    options = {"task": "image-classifier", "labels": labels, "mean": mean, "std": std}
    if samples is not None:
        options |= {"quantize": "int8", "io_type": "uint8", "calibration": (np.stack(samples) - mean) / std}
    tensorkiln.convert_to_file(module, path, (torch.zeros(1, 3, 224, 224),), channels_last="x", **options)
    return module, labels, lambda pixels: torch.from_numpy((pixels - mean) / std).permute(2, 0, 1)[None]


@pytest.mark.parametrize("is_quantized", [False, True])
def test_resnet_names_photographs(tmp_path, is_quantized):
    folder = installed("scikit-image==0.25.2") / "skimage/data"
    photos = [np.asarray(Image.open(folder / name).convert("RGB").resize((224, 224))) for name in PHOTOS]
    module, labels, as_input = convert_resnet(tmp_path / "a.tflite", photos if is_quantized else None)
    results = run_task("image-classifier", tmp_path / "a.tflite", *photos)
    for photo, names, result in zip(photos, PHOTOS.values(), results, strict=True):
        assert best(result) in names
        logit = module(as_input(photo))[0, labels.index(best(result))].item()
        assert result[0][best(result)] == pytest.approx(logit, abs=0.5 if is_quantized else 1e-3)


class Sentiment(torch.nn.Module):
    """DistilBERT has no segments, which MediaPipe feeds all the same."""

    def __init__(self, name):
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(name)

    def forward(self, input_ids, attention_mask, token_type_ids):
        return self.model(input_ids, attention_mask).logits.softmax(-1)


def convert_distilbert(path, length=64):
    """Gives what computes the scores of a text in PyTorch."""
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    module, tokenizer = Sentiment(name).eval(), transformers.AutoTokenizer.from_pretrained(name)
    examples = tuple(torch.ones(1, length, dtype=torch.int32) for _ in range(3))
    labels = [module.model.config.id2label[at] for at in range(2)]
    options = {"task": "text-classifier", "labels": labels, "vocabulary": tokenizer.get_vocab()}
    tensorkiln.convert_to_file(module, path, examples, **options)

    def scores(text):
        tokens = tokenizer(text, return_tensors="pt", truncation=True, max_length=length)
        return dict(zip(labels, module(tokens.input_ids, tokens.attention_mask, None)[0].tolist(), strict=True))

    return scores


def test_distilbert_tells_sentiments(tmp_path):
    scores = convert_distilbert(tmp_path / "a.tflite")
    for text, result in zip(SENTENCES, run_task("text-classifier", tmp_path / "a.tflite", *SENTENCES), strict=True):
        assert best(result) == SENTENCES[text]
        assert result[0] == pytest.approx(scores(text), abs=1e-4)
