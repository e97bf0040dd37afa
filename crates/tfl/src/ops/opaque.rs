//! The built-in ops that no conversion emits. They have no definitions, so a model that holds one
//! is read and written, but does not run.

use tensorkiln_ir::RegionId;

use super::prelude::*;
use crate::builtin::Slot::{Bool, Choice, Int, Ints, Long, Longs, Subgraph, Subgraphs, Text};

/// Each row has an op, its name, and perhaps the table of its options with that table's fields.
macro_rules! opaque {
    ($($(#[$doc:meta])* $vis:vis $name:ident $text:literal $($table:ident [$($slot:expr),* $(,)?])?;)*) => {
        pub(super) const OPS: OpList = ops![$($name),*];
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, Op)]
            #[op(name = concat!("tfl.", $text), variadic_results)]
            #[op(with = Builtin::new(Opcode::$name)$(.options(OptionsTable::$table, &[$($slot),*]))?)]
            $vis struct $name {
                /// The operands, in the order of the kernel.
                $vis inputs: Vec<Value>,
                /// The subgraphs that its options name.
                $vis regions: Vec<RegionId>,
            }
        )*
    };
}

const PRECISION: Slot = Ints("precision_config");

opaque! {
    HashtableLookup "hashtable_lookup";
    LshProjection "lsh_projection" LshProjection [Choice("type", &["UNKNOWN", "SPARSE", "DENSE"])];
    ConcatEmbeddings "concat_embeddings" ConcatEmbeddings
        [Int("num_channels"), Ints("num_columns_per_channel"), Ints("embedding_dim_per_channel")];
    SkipGram "skip_gram" SkipGram [Int("ngram_size"), Int("max_skip_size"), Bool("include_all_ngrams")];
    Call "call" Call [Subgraph(0)];
    EmbeddingLookupSparse "embedding_lookup_sparse" EmbeddingLookupSparse
        [Choice("combiner", &["SUM", "MEAN", "SQRTN"])];
    ReduceWindow "reduce_window" ReduceWindow [Int("reduce_function")];

    StablehloLogistic "stablehlo_logistic";
    StablehloAdd "stablehlo_add";
    StablehloDivide "stablehlo_divide";
    StablehloMultiply "stablehlo_multiply";
    StablehloMaximum "stablehlo_maximum";
    StablehloReshape "stablehlo_reshape";
    StablehloClamp "stablehlo_clamp";
    StablehloConcatenate "stablehlo_concatenate" StablehloConcatenate [Long("dimension")];
    StablehloBroadcastInDim "stablehlo_broadcast_in_dim" StablehloBroadcastInDim
        [Longs("broadcast_dimensions")];
    StablehloConvolution "stablehlo_convolution" StablehloConvolution [
        Longs("window_strides"), Longs("padding"), Longs("lhs_dilation"), Longs("rhs_dilation"), Text("window_reversal"),
        Long("input_batch_dimension"), Long("input_feature_dimension"), Longs("input_spatial_dimensions"),
        Long("kernel_input_feature_dimension"), Long("kernel_output_feature_dimension"),
        Longs("kernel_spatial_dimensions"),
        Long("output_batch_dimension"), Long("output_feature_dimension"), Longs("output_spatial_dimensions"),
        Long("feature_group_count"), Long("batch_group_count"), PRECISION,
    ];
    StablehloSlice "stablehlo_slice" StablehloSlice
        [Longs("start_indices"), Longs("limit_indices"), Longs("strides")];
    StablehloCustomCall "stablehlo_custom_call" StablehloCustomCall [
        Text("call_target_name"), Bool("has_side_effect"), Text("backend_config"), Int("api_version"), Subgraphs,
        Text("custom_attributes"),
    ];
    StablehloReduce "stablehlo_reduce" StablehloReduce [Longs("dimensions"), Subgraph(0)];
    StablehloAbs "stablehlo_abs";
    StablehloAnd "stablehlo_and";
    StablehloCosine "stablehlo_cosine";
    StablehloExponential "stablehlo_exponential";
    StablehloFloor "stablehlo_floor";
    StablehloLog "stablehlo_log";
    StablehloMinimum "stablehlo_minimum";
    StablehloNegate "stablehlo_negate";
    StablehloOr "stablehlo_or";
    StablehloPower "stablehlo_power";
    StablehloRemainder "stablehlo_remainder";
    StablehloRsqrt "stablehlo_rsqrt";
    StablehloSelect "stablehlo_select";
    StablehloSubtract "stablehlo_subtract";
    StablehloTanh "stablehlo_tanh";
    StablehloScatter "stablehlo_scatter" StablehloScatter [
        Bool("indices_are_sorted"), Longs("update_window_dims"), Longs("inserted_window_dims"),
        Longs("scatter_dims_to_operand_dims"), Long("index_vector_dim"), Bool("unique_indices"), Subgraph(0),
    ];
    StablehloCompare "stablehlo_compare" StablehloCompare [Int("comparison_direction"), Int("compare_type")];
    StablehloConvert "stablehlo_convert";
    StablehloDynamicSlice "stablehlo_dynamic_slice" StablehloDynamicSlice [Longs("slice_sizes")];
    StablehloDynamicUpdateSlice "stablehlo_dynamic_update_slice";
    StablehloPad "stablehlo_pad" StablehloPad
        [Longs("edge_padding_low"), Longs("edge_padding_high"), Longs("interior_padding")];
    StablehloIota "stablehlo_iota" StablehloIota [Long("iota_dimension")];
    StablehloDotGeneral "stablehlo_dot_general" StablehloDotGeneral [
        Longs("lhs_batching_dimensions"), Longs("rhs_batching_dimensions"),
        Longs("lhs_contracting_dimensions"), Longs("rhs_contracting_dimensions"), PRECISION,
    ];
    StablehloReduceWindow "stablehlo_reduce_window" StablehloReduceWindow [
        Longs("window_dimensions"), Longs("window_strides"), Longs("base_dilations"), Longs("window_dilations"),
        Longs("padding"), Subgraph(0),
    ];
    StablehloSort "stablehlo_sort" StablehloSort [Long("dimension"), Bool("is_stable"), Subgraph(0)];
    StablehloWhile "stablehlo_while" StablehloWhile [Subgraph(0), Subgraph(1)];
    StablehloGather "stablehlo_gather" StablehloGather [
        Longs("offset_dims"), Longs("collapsed_slice_dims"), Longs("start_index_map"), Long("index_vector_dim"),
        Longs("slice_sizes"), Bool("indices_are_sorted"),
    ];
    StablehloTranspose "stablehlo_transpose" StablehloTranspose [Longs("permutation")];
    StablehloRngBitGenerator "stablehlo_rng_bit_generator" StablehloRngBitGenerator
        [Choice("algorithm", &["DEFAULT", "PHILOX", "THREEFRY"])];
    StablehloShiftLeft "stablehlo_shift_left";
    StablehloCbrt "stablehlo_cbrt";
    StablehloCase "stablehlo_case" StablehloCase [Subgraphs];
}
