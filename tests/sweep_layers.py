"""Each layer class of Keras 3, exported for inference with a dynamic batch."""

import inspect

import flax.linen
import jax
import keras
import numpy as np
import pytest
from graphs import check_saved_model
from harness import RefusedError, values
from keras import layers
from networks import randomize

ROWS, STEPS, IMAGE, VOLUME = values(2, 6), values(2, 8, 4), values(2, 8, 8, 3), values(2, 4, 6, 4, 2)
BY_RANK = {1: STEPS, 2: IMAGE, 3: VOLUME}
PIXELS, SOUND = np.abs(IMAGE * 60).round(), values(2, 400)
IDS, WORDS = np.int64([[1, 4, 0], [7, 2, 2]]), np.array([[b"kiln", b"sand"], [b"clay", b"kiln"]])


def given(*inputs, **options):
    return inputs, options


def per_rank(pattern, **options):
    return {pattern.format(rank): given(x, **options) for rank, x in BY_RANK.items()}


def each(names, *inputs, **options):
    return dict.fromkeys(names.split(), given(*inputs, **options))


CASES = {
    **each("ActivityRegularization BatchNormalization ELU Flatten Identity LayerNormalization LeakyReLU", STEPS),
    **each("Masking PReLU RMSNormalization ReLU Softmax UnitNormalization", STEPS),
    **each("Add Average Concatenate Maximum Minimum Multiply Subtract", STEPS, STEPS[::-1] * 2),
    **each("AdditiveAttention Attention", STEPS, STEPS[::-1] * 2),
    **each("AlphaDropout Dropout GaussianDropout", STEPS, rate=0.5),
    **each("Dense TernaryDense GRU LSTM SimpleRNN GRUCell LSTMCell SimpleRNNCell", STEPS, units=5),
    **each("Embedding ReversibleEmbedding", IDS, input_dim=8, output_dim=3),
    **each("AugMix AutoContrast ContrastLimitedAdaptiveHistogramEqualization CutMix Equalization MixUp Mosaic", PIXELS),
    **each("RandAugment RandomColorJitter RandomElasticTransform RandomErasing RandomFlip RandomGaussianBlur", PIXELS),
    **each("RandomGrayscale RandomInvert RandomPerspective RandomShear Solarization", PIXELS),
    **each("RandomBrightness RandomColorDegeneration RandomContrast RandomHue RandomRotation", PIXELS, factor=0.3),
    **each("RandomSaturation RandomSharpness", PIXELS, factor=0.3),
    **each("RandomTranslation RandomZoom", PIXELS, height_factor=0.2, width_factor=0.2),
    **each("CenterCrop RandomCrop Resizing", PIXELS, height=5, width=6),
    **per_rank("AdaptiveAveragePooling{}D", output_size=3),
    **per_rank("AdaptiveMaxPooling{}D", output_size=3),
    **per_rank("AveragePooling{}D", pool_size=3, strides=2, padding="same"),
    **per_rank("MaxPooling{}D", pool_size=3, strides=2, padding="same"),
    **per_rank("GlobalAveragePooling{}D"),
    **per_rank("GlobalMaxPooling{}D"),
    **per_rank("Conv{}D", filters=4, kernel_size=2, dilation_rate=2, padding="same"),
    **per_rank("Conv{}DTranspose", filters=4, kernel_size=3, strides=2),
    **per_rank("Cropping{}D", cropping=1),
    **per_rank("SpatialDropout{}D", rate=0.5),
    **per_rank("UpSampling{}D"),
    **per_rank("ZeroPadding{}D"),
    **{f"ConvLSTM{rank}D": given(np.stack([x, -x], 1), filters=2, kernel_size=2) for rank, x in BY_RANK.items()},
    **{f"DepthwiseConv{rank}D": given(BY_RANK[rank], kernel_size=3, depth_multiplier=2) for rank in (1, 2)},
    **{f"SeparableConv{rank}D": given(BY_RANK[rank], filters=4, kernel_size=3) for rank in (1, 2)},
    "Activation": given(STEPS, activation="mish"),
    "Bidirectional": given(STEPS, layer=layers.GRU(3)),
    "CategoryEncoding": given(IDS, num_tokens=8, output_mode="count"),
    "Discretization": given(ROWS, bin_boundaries=[-1, 0, 0.5]),
    "Dot": given(STEPS, STEPS[::-1], axes=2, normalize=True),
    "EinsumDense": given(STEPS, equation="abc,cde->abde", output_shape=(8, 2, 3), bias_axes="de"),
    "FlaxLayer": given(ROWS, module=flax.linen.Dense(3)),
    "GaussianNoise": given(STEPS, stddev=1),
    "GroupNormalization": given(STEPS, groups=2),
    "GroupQueryAttention": given(STEPS, STEPS[::-1], head_dim=3, num_query_heads=4, num_key_value_heads=2),
    "HashedCrossing": given(IDS[:, :1], IDS[:, 1:2], num_bins=5),
    "Hashing": given(WORDS, num_bins=5),
    "IntegerLookup": given(IDS, vocabulary=[7, 4, 1]),
    "JaxLayer": given(ROWS, call_fn=lambda params, inputs: jax.nn.gelu(inputs * params["w"]), params={"w": ROWS[0]}),
    "Lambda": given(STEPS, function=lambda x: keras.ops.cumsum(x, 1)),
    "MaxNumBoundingBoxes": given(PIXELS, max_number=3),
    "MelSpectrogram": given(SOUND, fft_length=64, sequence_stride=32, num_mel_bins=8),
    "MultiHeadAttention": given(STEPS, STEPS[::-1], num_heads=2, key_dim=3),
    "Normalization": given(STEPS, mean=ROWS[0, :4], variance=ROWS[1, :4] ** 2),
    "Permute": given(STEPS, dims=(2, 1)),
    "Pipeline": given(PIXELS, layers=[layers.Rescaling(0.1), layers.CenterCrop(4, 4)]),
    "RNN": given(STEPS, cell=layers.GRUCell(3), return_sequences=True),
    "RandomPosterization": given(PIXELS, factor=4),
    "RepeatVector": given(ROWS, n=3),
    "Rescaling": given(PIXELS, scale=0.1, offset=-1),
    "Reshape": given(STEPS, target_shape=(2, -1)),
    "STFTSpectrogram": given(SOUND[..., None], frame_length=32, frame_step=16),
    "SpectralNormalization": given(STEPS, layer=layers.Dense(3)),
    "StackedRNNCells": given(STEPS, cells=[layers.LSTMCell(3), layers.GRUCell(2)]),
    "StringLookup": given(WORDS, vocabulary=["clay", "kiln"]),
    "TFSMLayer": given(ROWS),
    "TextVectorization": given(WORDS[:, :1], vocabulary=["clay", "kiln"], output_sequence_length=3),
    "TimeDistributed": given(IMAGE, layer=layers.Conv1D(2, 3)),
}
NOT_OPERATIONS = {"InputLayer", "Layer", "Wrapper", "TorchModuleWrapper"}
# LiteRT has no kernel that looks into a string.
REFUSED = {"Hashing": "StringToHashBucketFast", "HashedCrossing": "SparseCross", "TextVectorization": "StringLower"}
TAKES_OPERANDS = {"MultiHeadAttention", "GroupQueryAttention"}


def test_every_class_has_a_case():
    classes = {it for it in vars(layers).values() if isinstance(it, type) and issubclass(it, layers.Layer)}
    assert classes == {getattr(layers, name) for name in [*CASES, *NOT_OPERATIONS]}


def build(name, options, folder):
    if name == "TFSMLayer":
        keras.Sequential([keras.Input(ROWS.shape[1:]), layers.Dense(3)]).export(folder / "inner", verbose=False)
        return layers.TFSMLayer(str(folder / "inner"))
    layer = getattr(layers, name)(**options)
    if name == "Equalization":  # On symbolic tensors it returns its input, which Keras takes for a cycle.
        return layers.Lambda(layer, output_shape=PIXELS.shape[1:])
    return layers.RNN(layer) if "Cell" in name else layer


@pytest.mark.parametrize("name", CASES)
def test_layer(name, tmp_path):
    arrays, options = CASES[name]
    feed = {f"x{at}": np.ascontiguousarray(array) for at, array in enumerate(arrays)}
    xs = [
        keras.Input(x.shape[1:], dtype="string" if x.dtype.kind == "S" else x.dtype.name, name=k)
        for k, x in feed.items()
    ]
    layer = build(name, options, tmp_path)
    # Augmentation layers train unless they are told not to.
    mode = {"training": False} if "training" in inspect.signature(layer.call).parameters else {}
    copies = [layers.Identity()(x) for x in xs]
    result = layer(*copies, **mode) if len(xs) == 1 or name in TAKES_OPERANDS else layer(copies, **mode)
    model = keras.Model(xs if len(xs) > 1 else xs[0], layers.Identity()(result))
    randomize(model)
    model.export(tmp_path / "model", verbose=False)
    batches = [feed, {key: x[:1] for key, x in feed.items()}]
    if name in REFUSED:
        with pytest.raises(RefusedError, match=REFUSED[name]):
            check_saved_model(tmp_path / "model", batches)
    else:
        check_saved_model(tmp_path / "model", batches)
