//! The fields of model metadata up to its version 1.5.0, and of the options that MediaPipe nests in it.

use Kind::{Bool, Bytes, Enum, Float, Floats, Int, Ints, Table, Tables, Text, Texts, Union};

/// The names and kinds of a table's fields, in order.
pub(super) type Fields = &'static [(&'static str, Kind)];

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Bool,
    Int,
    Float,
    Text,
    /// A byte that picks one of these names.
    Enum(&'static [&'static str]),
    Bytes,
    Ints,
    Floats,
    Texts,
    Table(Fields),
    Tables(Fields),
    /// One of these tables, counted from 1 by the field before it.
    Union(&'static [Fields]),
}

pub(super) const MODEL: Fields = &[
    ("name", Text),
    ("description", Text),
    ("version", Text),
    ("subgraph_metadata", Tables(SUBGRAPH)),
    ("author", Text),
    ("license", Text),
    ("associated_files", FILES),
    ("min_parser_version", Text),
];

const SUBGRAPH: Fields = &[
    ("name", Text),
    ("description", Text),
    ("input_tensor_metadata", Tables(TENSOR)),
    ("output_tensor_metadata", Tables(TENSOR)),
    ("associated_files", FILES),
    ("input_process_units", PROCESS_UNITS),
    ("output_process_units", PROCESS_UNITS),
    ("input_tensor_groups", GROUPS),
    ("output_tensor_groups", GROUPS),
    ("custom_metadata", Tables(&[("name", Text), ("data", Bytes)])),
];

const GROUPS: Kind = Tables(&[("name", Text), ("tensor_names", Texts)]);

const TENSOR: Fields = &[
    ("name", Text),
    ("description", Text),
    ("dimension_names", Texts),
    ("content", Table(CONTENT)),
    ("process_units", PROCESS_UNITS),
    ("stats", Table(&[("max", Floats), ("min", Floats)])),
    ("associated_files", FILES),
];

#[rustfmt::skip]
const CONTENT: Fields = &[
    ("content_properties_type", Enum(&[
        "NONE", "FeatureProperties", "ImageProperties", "BoundingBoxProperties", "AudioProperties",
    ])),
    ("content_properties", Union(&[
        &[],
        &[
            ("color_space", Enum(&["UNKNOWN", "RGB", "GRAYSCALE"])),
            ("default_size", Table(&[("width", Int), ("height", Int)])),
        ],
        &[
            ("index", Ints),
            ("type", Enum(&["UNKNOWN", "BOUNDARIES", "UPPER_LEFT", "CENTER"])),
            ("coordinate_type", Enum(&["RATIO", "PIXEL"])),
        ],
        &[("sample_rate", Int), ("channels", Int)],
    ])),
    ("range", Table(&[("min", Int), ("max", Int)])),
];

#[rustfmt::skip]
const PROCESS_UNITS: Kind = Tables(&[
    ("options_type", Enum(&[
        "NONE", "NormalizationOptions", "ScoreCalibrationOptions", "ScoreThresholdingOptions",
        "BertTokenizerOptions", "SentencePieceTokenizerOptions", "RegexTokenizerOptions",
    ])),
    ("options", Union(&[
        &[("mean", Floats), ("std", Floats)],
        &[("score_transformation", Enum(&["IDENTITY", "LOG", "INVERSE_LOGISTIC"])), ("default_score", Float)],
        &[("global_score_threshold", Float)],
        &[("vocab_file", FILES)],
        &[("sentencePiece_model", FILES), ("vocab_file", FILES)],
        &[("delim_regex_pattern", Text), ("vocab_file", FILES)],
    ])),
]);

#[rustfmt::skip]
const FILES: Kind = Tables(&[
    ("name", Text),
    ("description", Text),
    ("type", Enum(&[
        "UNKNOWN", "DESCRIPTIONS", "TENSOR_AXIS_LABELS", "TENSOR_VALUE_LABELS", "TENSOR_AXIS_SCORE_CALIBRATION",
        "VOCABULARY", "SCANN_INDEX_FILE",
    ])),
    ("locale", Text),
    ("version", Text),
]);

#[rustfmt::skip]
pub(super) const DETECTOR: Fields = &[
    ("min_parser_version", Text),
    ("ssd_anchors_options", Table(&[("fixed_anchors_schema", Table(&[
        ("anchors", Tables(&[("x_center", Float), ("y_center", Float), ("width", Float), ("height", Float)])),
    ]))])),
    ("tensors_decoding_options", Table(&[
        ("num_classes", Int), ("num_boxes", Int), ("num_coords", Int),
        ("keypoint_coord_offset", Int), ("num_keypoints", Int), ("num_values_per_keypoint", Int),
        ("x_scale", Float), ("y_scale", Float), ("w_scale", Float), ("h_scale", Float),
        ("apply_exponential_on_box_size", Bool), ("sigmoid_score", Bool),
    ])),
];

pub(super) const SEGMENTER: Fields =
    &[("activation", Enum(&["NONE", "SIGMOID", "SOFTMAX"])), ("min_parser_version", Text)];
