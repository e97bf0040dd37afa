//! Control flow, state, and the kernels that no conversion emits.

use super::prelude::*;

const fn any(name: &'static str, since: Release) -> Kernel {
    Kernel::new(name, since).takes_any()
}

/// A kernel that passes tensors on, whatever they hold.
const fn carrier(name: &'static str, since: Release, method: &'static str) -> Kernel {
    let kernel = any(name, since).int8(1, since).int16(1, since).scaling(Scaling::Selects);
    kernel.micro(Micro::new(method, ANY))
}

pub(super) const ROWS: &[Kernel] = &[
    carrier("if", v(1, 15), "If").takes(&[Bool]),
    carrier("while", v(1, 15), "While"),
    any("call_once", v(2, 5)).micro(Micro::new("CallOnce", ANY)),
    any("var_handle", v(2, 6)).micro(Micro::new("VarHandle", ANY)),
    carrier("read_variable", v(2, 6), "ReadVariable"),
    carrier("assign_variable", v(2, 6), "AssignVariable"),
    any("hashtable", v(2, 5)),
    any("hashtable_import", v(2, 5)),
    any("hashtable_find", v(2, 5)),
    any("hashtable_size", v(2, 5)),
    Kernel::new("random_uniform", v(2, 8)).takes(&[I32]),
    Kernel::new("random_standard_normal", v(2, 8)).takes(&[I32]),
    Kernel::new("multinomial", v(2, 8)),
    any("stablehlo_composite", v(2, 17)),
    any("custom", v(1, 5)),
];

/// These only pass from a file that is read to one that is written.
pub(super) const UNINTERPRETED: &[Kernel] = &[
    any("hashtable_lookup", v(1, 5)),
    any("lsh_projection", v(1, 5)),
    any("lstm", v(1, 7)).recurs(),
    any("rnn", v(1, 5)).recurs(),
    any("concat_embeddings", v(1, 5)),
    any("skip_gram", v(1, 5)),
    any("call", v(1, 5)),
    any("embedding_lookup_sparse", v(1, 5)),
    any("unidirectional_sequence_rnn", v(1, 14)).recurs(),
    any("bidirectional_sequence_rnn", v(1, 14)).recurs(),
    any("bidirectional_sequence_lstm", v(1, 14)).recurs(),
    any("reduce_window", v(2, 15)),
    any("stablehlo_logistic", v(2, 16)),
    any("stablehlo_add", v(2, 16)),
    any("stablehlo_divide", v(2, 16)),
    any("stablehlo_multiply", v(2, 16)),
    any("stablehlo_maximum", v(2, 16)),
    any("stablehlo_reshape", v(2, 16)),
    any("stablehlo_clamp", v(2, 16)),
    any("stablehlo_concatenate", v(2, 16)),
    any("stablehlo_broadcast_in_dim", v(2, 16)),
    any("stablehlo_convolution", v(2, 16)),
    any("stablehlo_slice", v(2, 16)),
    any("stablehlo_custom_call", v(2, 16)),
    any("stablehlo_reduce", v(2, 16)),
    any("stablehlo_abs", v(2, 16)),
    any("stablehlo_and", v(2, 17)),
    any("stablehlo_cosine", v(2, 16)),
    any("stablehlo_exponential", v(2, 16)),
    any("stablehlo_floor", v(2, 16)),
    any("stablehlo_log", v(2, 16)),
    any("stablehlo_minimum", v(2, 16)),
    any("stablehlo_negate", v(2, 16)),
    any("stablehlo_or", v(2, 16)),
    any("stablehlo_power", v(2, 16)),
    any("stablehlo_remainder", v(2, 16)),
    any("stablehlo_rsqrt", v(2, 16)),
    any("stablehlo_select", v(2, 16)),
    any("stablehlo_subtract", v(2, 16)),
    any("stablehlo_tanh", v(2, 16)),
    any("stablehlo_scatter", v(2, 15)),
    any("stablehlo_compare", v(2, 16)),
    any("stablehlo_convert", v(2, 16)),
    any("stablehlo_dynamic_slice", v(2, 16)),
    any("stablehlo_dynamic_update_slice", v(2, 16)),
    any("stablehlo_pad", v(2, 16)),
    any("stablehlo_iota", v(2, 16)),
    any("stablehlo_dot_general", v(2, 16)),
    any("stablehlo_reduce_window", v(2, 16)),
    any("stablehlo_sort", v(2, 16)),
    any("stablehlo_while", v(2, 16)),
    any("stablehlo_gather", v(2, 16)),
    any("stablehlo_transpose", v(2, 16)),
    any("stablehlo_rng_bit_generator", v(2, 15)),
    any("stablehlo_shift_left", v(2, 17)),
    any("stablehlo_cbrt", v(2, 17)),
    any("stablehlo_case", v(2, 17)),
];
