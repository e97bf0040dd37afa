//! The operators that are another op of the dialect, or one with other names for its arguments.

use Detail::*;

/// How an operator differs from its op.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// The argument of the first name is the field of the second.
    Renames(&'static str, &'static str),
    /// The argument does not change the result.
    Ignores(&'static str),
    /// The field has this value, unless an argument gives one.
    Int(&'static str, i64),
    Ints(&'static str, &'static [i64]),
    Real(&'static str, f64),
    Flag(&'static str, bool),
    Word(&'static str, &'static str),
    /// Its result has a storage of its own, although that of the op has not.
    Copies,
    /// It computes in the type of its operand, and converts afterwards.
    Converts,
}

/// Stands for an op that gives its operand.
pub(crate) const IDENTITY: &str = "identity";
/// Like [`IDENTITY`], but it copies unless the strides stay.
pub(crate) const CONTIGUOUS: &str = "contiguous";
/// Stands for an op that has no effect, or that only asks for strides.
pub(crate) const NOTHING: &str = "nothing";
/// Stands for an overload that means something else than the op of its name.
pub(crate) const UNKNOWN: &str = "unknown";

const OTHER: Detail = Renames("b", "other");
const ONES: Detail = Int("fill_value", 1);
const NEW: Detail = Ignores("x");
const SECTIONS: Detail = Renames("sections", "indices");
const FORWARD: Detail = Flag("forward", true);
const INVERSE: Detail = Flag("forward", false);
const REAL: Detail = Flag("onesided", true);
const LENGTH: Detail = Renames("n", "s");
const LAST: Detail = Int("dim", -1);
const LAST_TWO: Detail = Ints("dim", &[-2, -1]);
const NORM: Detail = Renames("normalization", "norm");
const SCALES: [Detail; 2] = [Renames("scales", "scale"), Renames("zero_points", "zero_point")];

/// Operators with spaces between, their op, and how they differ from it. A name may end in its overload. One with
/// `1d`, `2d` or `3d` in it is listed without that.
#[rustfmt::skip]
pub(crate) const SYNONYMS: &[(&str, &str, &[Detail])] = &[
    // Copies and casts.
    ("alias detach lift_fresh positive resolve_conj resolve_neg requires_grad _operator.pos", IDENTITY, &[Ignores("requires_grad")]),
    ("dropout feature_dropout alpha_dropout feature_alpha_dropout native_dropout", IDENTITY, &[Ignores("p"), Ignores("train")]),
    ("clone", IDENTITY, &[Copies]),
    ("contiguous", CONTIGUOUS, &[]),
    ("to type_as", "to", &[Ignores("other")]),
    ("_to_copy prims.convert_element_type torch.sym_float torch.sym_int math.trunc", "to", &[Copies]),
    ("view.dtype", "bitcast", &[]),
    ("_local_scalar_dense", "item", &[]),
    ("_shape_as_tensor", "shape_as_tensor", &[]),
    ("_assert_scalar _assert_async", "assert", &[]),
    ("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size sym_stride sym_storage_offset", NOTHING, &[]),

    // Python's arithmetic on sizes.
    ("_operator.add", "add", &[OTHER]), ("_operator.sub", "sub", &[OTHER]), ("_operator.mul", "mul", &[OTHER]),
    ("_operator.truediv", "div", &[OTHER]), ("_operator.floordiv", "floor_divide", &[OTHER]),
    ("_operator.mod", "remainder", &[OTHER]), ("_operator.pow", "pow", &[Renames("b", "exponent")]),
    ("_operator.neg", "neg", &[]), ("_operator.abs", "abs", &[]), ("torch._sym_sqrt torch.sym_sqrt", "sqrt", &[]),
    ("_operator.eq", "eq", &[OTHER]), ("_operator.ne", "ne", &[OTHER]), ("_operator.lt", "lt", &[OTHER]),
    ("_operator.le", "le", &[OTHER]), ("_operator.gt", "gt", &[OTHER]), ("_operator.ge", "ge", &[OTHER]),
    ("_operator.and_ __and__", "bitwise_and", &[OTHER]), ("_operator.or_ __or__", "bitwise_or", &[OTHER]),
    ("_operator.xor __xor__", "bitwise_xor", &[OTHER]), ("torch.sym_not", "logical_not", &[]),
    ("_operator.lshift __lshift__", "bitwise_left_shift", &[OTHER]),
    ("_operator.rshift __rshift__", "bitwise_right_shift", &[OTHER]),
    ("torch.sym_max max.other", "maximum", &[OTHER]), ("torch.sym_min min.other", "minimum", &[OTHER]),
    ("torch.sym_ite", "where", &[Renames("b", "condition"), Renames("t", "x"), Renames("f", "other")]),
    ("math.floor", "floor", &[Converts]), ("math.ceil", "ceil", &[Converts]),
    ("builtins.round", "round", &[Renames("number", "x"), Converts]),

    // Functions of numbers.
    ("absolute", "abs", &[]), ("negative", "neg", &[]), ("sgn", "sign", &[]), ("fix", "trunc", &[]),
    ("arccos", "acos", &[]), ("arccosh", "acosh", &[]), ("arcsin", "asin", &[]), ("arcsinh", "asinh", &[]),
    ("arctan", "atan", &[]), ("arctanh", "atanh", &[]), ("arctan2", "atan2", &[]), ("expit", "sigmoid", &[]),
    ("gammaln", "lgamma", &[]), ("psi", "digamma", &[]), ("float_power", "pow", &[]),
    ("subtract", "sub", &[]), ("multiply", "mul", &[]), ("divide true_divide", "div", &[]),
    ("clip clamp_min clamp_max", "clamp", &[]), ("where.default", "nonzero_numpy", &[Renames("condition", "x")]),
    ("not_equal", "ne", &[]), ("less", "lt", &[]), ("less_equal", "le", &[]), ("greater", "gt", &[]),
    ("greater_equal", "ge", &[]), ("isin", "isin", &[Renames("element", "elements"), Renames("test_element", "test_elements")]),
    ("_softmax", "softmax", &[]), ("_log_softmax", "log_softmax", &[]), ("_safe_softmax", "safe_softmax", &[]),
    ("log_sigmoid_forward", "log_sigmoid", &[]), ("_prelu_kernel", "prelu", &[]),

    // New tensors.
    ("zeros empty empty_strided empty_permuted", "full", &[Ignores("stride"), Ignores("physical_layout")]), ("ones", "full", &[ONES]),
    ("new_zeros new_empty new_empty_strided new_full", "full", &[NEW, Ignores("stride")]), ("new_ones", "full", &[NEW, ONES]),
    ("zeros_like empty_like zero fill", "full_like", &[Renames("value", "fill_value")]), ("ones_like", "full_like", &[ONES]),
    ("scalar_tensor", "full", &[Renames("s", "fill_value"), Ints("size", &[])]),
    ("eye", "eye", &[Renames("m", "columns")]),
    ("hann_window", "hamming_window", &[Real("alpha", 0.5), Real("beta", 0.5)]),
    ("rand_like", "rand", &[]), ("randn_like", "randn", &[]),

    // Shapes and parts.
    ("_unsafe_view", "view", &[]), ("view_as", "reshape_as", &[]), ("ravel", "flatten", &[]), ("broadcast_to", "expand", &[]),
    ("atleast_", "atleast", &[Renames("tensors", "x")]), ("moveaxis", "movedim", &[]), ("numpy_T", "t", &[]),
    ("swapdims swapaxes", "transpose", &[Renames("axis0", "dim0"), Renames("axis1", "dim1")]),
    ("mT", "transpose", &[Int("dim0", -2), Int("dim1", -1)]), ("mH matrix_H", "adjoint", &[]),
    ("native_channel_shuffle", "channel_shuffle", &[]), ("unsafe_chunk", "chunk", &[]),
    ("unsafe_split split_with_sizes unsafe_split_with_sizes", "split", &[Renames("split_sizes", "split_size")]),
    ("tensor_split vsplit", "tensor_split", &[SECTIONS, Renames("tensor_indices_or_sections", "indices")]),
    ("dsplit", "tensor_split", &[SECTIONS, Int("dim", 2)]), ("hsplit", "hsplit", &[SECTIONS]),
    ("fliplr", "flip", &[Int("dims", 1)]), ("flipud", "flip", &[Int("dims", 0)]),
    ("concat concatenate", "cat", &[]), ("row_stack", "vstack", &[]), ("tile", "repeat", &[Renames("dims", "repeats")]),
    ("repeat_interleave.Tensor", "repeat_positions", &[]), ("constant_pad_nd", "pad", &[]),
    ("reflection_pad", "pad", &[Renames("padding", "pad"), Word("mode", "reflect")]),
    ("replication_pad", "pad", &[Renames("padding", "pad"), Word("mode", "replicate")]),
    ("linalg_diagonal", "diagonal", &[Int("dim1", -2), Int("dim2", -1)]),

    // Reading and writing at given places.
    ("embedding", "embedding", &[Ignores("padding_idx")]), ("_unsafe_index", "index", &[]), ("argwhere", "nonzero", &[]),
    ("_unsafe_index_put _index_put_impl", "index_put", &[Ignores("unsafe")]),
    ("bucketize", "searchsorted", &[Renames("boundaries", "sorted_sequence")]),
    ("scatter scatter_reduce", "scatter", &[Renames("value", "src")]), ("scatter_add", "scatter", &[Word("reduce", "sum")]),
    ("index_copy index_fill", "index_reduce", &[Renames("value", "source")]), ("index_add", "index_reduce", &[Word("reduce", "sum")]),
    ("max_unpool", "max_unpool", &[Ignores("stride"), Ignores("padding")]),
    ("_embedding_bag _embedding_bag_forward_only", "embedding_bag", &[]),

    // Reductions and sorting.
    ("var", "var_mean", &[]), ("std", "std_mean", &[]), ("msort", "sort", &[Int("dim", 0)]),
    ("norm frobenius_norm linalg_norm", "linalg_vector_norm", &[Renames("p", "ord")]),
    ("_unique _unique2 unique_dim", "unique", &[Ignores("return_inverse"), Ignores("return_counts")]),
    ("unique_consecutive", "unique_consecutive", &[Ignores("return_inverse"), Ignores("return_counts")]),
    ("trapezoid trapz", "trapezoid", &[]), ("gradient.tensorarray gradient.tensorarrayint", UNKNOWN, &[]),
    ("_cdist_forward", "cdist", &[]), ("_pdist_forward", "pdist", &[]),
    ("_weight_norm _weight_norm_interface", "weight_norm", &[]), ("nll_loss_nd nll_loss_forward", "nll_loss", &[]),

    // Layers.
    ("mm bmm mv dot linalg_matmul _int_mm", "matmul", &[Renames("mat2", "other"), Renames("vec", "other"), Renames("tensor", "other")]),
    ("addmv", "addmm", &[Renames("mat", "mat1"), Renames("vec", "mat2")]),
    ("baddbmm", "addmm", &[Renames("batch1", "mat1"), Renames("batch2", "mat2")]),
    ("ger", "outer", &[]), ("linalg_cross", "cross", &[LAST]),
    ("conv", "convolution", &[]), ("conv_transpose", "convolution", &[Flag("transposed", true)]),
    ("max_pool_with_indices", "max_pool", &[]), ("_adaptive_avg_pool", "adaptive_avg_pool", &[]),
    ("upsample_nearest", "upsample", &[Word("mode", "nearest")]), ("_upsample_nearest_exact", "upsample", &[Word("mode", "nearest-exact")]),
    ("upsample_linear upsample_bilinear upsample_trilinear", "upsample", &[Word("mode", "linear")]),
    ("upsample_bicubic", "upsample", &[Word("mode", "cubic")]),
    ("_upsample_bilinear_aa", "upsample", &[Word("mode", "linear"), Flag("antialias", true)]),
    ("_upsample_bicubic_aa", "upsample", &[Word("mode", "cubic"), Flag("antialias", true)]),
    ("grid_sampler_", "grid_sampler", &[]), ("native_layer_norm", "layer_norm", &[]), ("_fused_rms_norm", "rms_norm", &[]),
    ("native_group_norm", "group_norm", &[Renames("group", "num_groups"), Ignores("N"), Ignores("C"), Ignores("HxW")]),
    ("native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training _native_batch_norm_legit_functional \
      _batch_norm_no_update", "batch_norm", &[]),
    ("scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu", "scaled_dot_product_attention",
     &[Ignores("dropout_p"), Ignores("enable_gqa")]),
    ("lstm", "recurrent", &[Word("cell", "lstm")]), ("lstm_cell", "recurrent_cell", &[Word("cell", "lstm")]),
    ("gru", "recurrent", &[Word("cell", "gru")]), ("gru_cell", "recurrent_cell", &[Word("cell", "gru")]),
    ("rnn_tanh", "recurrent", &[Word("cell", "tanh")]), ("rnn_tanh_cell", "recurrent_cell", &[Word("cell", "tanh")]),
    ("rnn_relu", "recurrent", &[Word("cell", "relu")]), ("rnn_relu_cell", "recurrent_cell", &[Word("cell", "relu")]),

    // Complex numbers and Fourier transforms.
    ("_conj conj_physical _conj_physical", "conj", &[]), ("stft", "stft", &[Ignores("return_complex")]),
    ("istft", "istft", &[Ignores("return_complex"), Ignores("onesided")]),
    ("fft_fft", "fft", &[FORWARD, LENGTH, LAST]), ("fft_fft2", "fft", &[FORWARD, LAST_TWO]), ("fft_fftn", "fft", &[FORWARD]),
    ("fft_ifft", "fft", &[INVERSE, LENGTH, LAST]), ("fft_ifft2", "fft", &[INVERSE, LAST_TWO]), ("fft_ifftn", "fft", &[INVERSE]),
    ("fft_rfft", "fft", &[FORWARD, REAL, LENGTH, LAST]), ("fft_rfft2", "fft", &[FORWARD, REAL, LAST_TWO]),
    ("fft_irfft", "fft", &[INVERSE, REAL, LENGTH, LAST]), ("fft_irfft2", "fft", &[INVERSE, REAL, LAST_TWO]),
    ("fft_rfftn", "fft", &[FORWARD, REAL]), ("fft_irfftn", "fft", &[INVERSE, REAL]),
    ("_fft_r2c _fft_c2c", "fft", &[FORWARD, NORM]), ("_fft_c2r", "fft", &[INVERSE, REAL, NORM, Renames("last_dim_size", "s")]),
    ("fft_fftshift", "fftshift", &[FORWARD]), ("fft_ifftshift", "fftshift", &[INVERSE]),

    // Quantization.
    ("quantized_decomposed.quantize_per_tensor quantized_decomposed.quantize_per_channel torchao.quantize_affine", "quantize", &SCALES),
    ("quantized_decomposed.dequantize_per_tensor quantized_decomposed.dequantize_per_channel torchao.dequantize_affine",
     "dequantize", &SCALES),
    ("quantize dequantize", UNKNOWN, &[]),
    ("fake_quantize_per_tensor_affine fake_quantize_per_channel_affine fake_quantize_per_tensor_affine_cachemask \
      fake_quantize_per_channel_affine_cachemask quantized_decomposed.fake_quant_per_channel", "fake_quantize", &SCALES),
    ("quantized_decomposed.choose_qparams torchao.choose_qparams_affine", "choose_qparams",
     &[Word("mapping_type", "ASYMMETRIC"), Ignores("keepdim")]),
];

/// Arguments that change no number, or whose effect the declared type of the result shows.
#[rustfmt::skip]
pub(crate) const IMMATERIAL: &[&str] = &[
    "dtype", "out_dtype", "output_dtype", "input_dtype", "target_dtype", "scale_dtype", "zero_point_dtype", "out_int32",
    "half_to_float", "layout", "device", "pin_memory", "memory_format", "non_blocking", "copy", "cudnn_enable", "cudnn_enabled",
    "implicit", "sparse", "sparse_grad", "scale_grad_by_freq", "stable", "sorted", "path", "assume_unique",
];
