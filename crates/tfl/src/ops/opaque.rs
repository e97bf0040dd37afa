//! The built-in ops that no conversion emits. They have no definitions, so a model that holds one
//! is read and written, but does not run.

use tensorkiln_ir::RegionId;

use super::Activation;
use super::prelude::*;
use crate::builtin::Slot::{
    Bool, Choice, Float, Int, Ints, Long, Longs, Subgraph, Subgraphs, Text,
};

macro_rules! opaque {
    ($($(#[$doc:meta])* $vis:vis $name:ident $text:literal $code:literal $($union:ident($table:literal) [$($slot:expr),* $(,)?])?;)*) => {
        pub(super) const OPS: OpList = ops![$($name),*];
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, Op)]
            #[op(name = concat!("tfl.", $text), variadic_results)]
            #[op(with = Builtin::new($code)$(.$union($table, &[$($slot),*]))?)]
            $vis struct $name {
                /// The operands, in the order of the kernel.
                $vis inputs: Vec<Value>,
                /// The subgraphs that its options name.
                $vis regions: Vec<RegionId>,
            }
        )*
    };
}

const ACTIVATION: Slot = Activation::SLOT;
const ASYMMETRIC: Slot = Bool("asymmetric_quantize_inputs");
const PRECISION: Slot = Ints("precision_config");
const CELL_CLIP: Slot = Float("cell_clip");
const PROJ_CLIP: Slot = Float("proj_clip");

opaque! {
    HashtableLookup "hashtable_lookup" 10;
    LshProjection "lsh_projection" 15 options(4) [Choice("type", &["UNKNOWN", "SPARSE", "DENSE"])];
    /// One step of an LSTM, with the operands of a [`UnidirectionalSequenceLstm`](super::UnidirectionalSequenceLstm).
    pub Lstm "lstm" 16 options(14)
        [ACTIVATION, CELL_CLIP, PROJ_CLIP, Choice("kernel_type", &["FULL", "BASIC"]), ASYMMETRIC];
    Rnn "rnn" 24 options(7) [ACTIVATION, ASYMMETRIC];
    pub(crate) Svdf "svdf" 27 options(6) [Int("rank"), ACTIVATION, ASYMMETRIC];
    ConcatEmbeddings "concat_embeddings" 29 options(3)
        [Int("num_channels"), Ints("num_columns_per_channel"), Ints("embedding_dim_per_channel")];
    SkipGram "skip_gram" 30 options(18) [Int("ngram_size"), Int("max_skip_size"), Bool("include_all_ngrams")];
    Call "call" 31 options(16) [Subgraph(0)];
    EmbeddingLookupSparse "embedding_lookup_sparse" 33 options(20) [Choice("combiner", &["SUM", "MEAN", "SQRTN"])];
    UnidirectionalSequenceRnn "unidirectional_sequence_rnn" 35 options(31)
        [Bool("time_major"), ACTIVATION, ASYMMETRIC];
    BidirectionalSequenceRnn "bidirectional_sequence_rnn" 46 options(70)
        [Bool("time_major"), ACTIVATION, Bool("merge_outputs"), ASYMMETRIC];
    BidirectionalSequenceLstm "bidirectional_sequence_lstm" 52 options(69)
        [ACTIVATION, CELL_CLIP, PROJ_CLIP, Bool("merge_outputs"), Bool("time_major"), ASYMMETRIC];
    ReduceWindow "reduce_window" 205 options_2(20) [Int("reduce_function")];

    HloLogistic "stablehlo_logistic" 162;
    HloAdd "stablehlo_add" 163;
    HloDivide "stablehlo_divide" 164;
    HloMultiply "stablehlo_multiply" 165;
    HloMaximum "stablehlo_maximum" 166;
    HloReshape "stablehlo_reshape" 167;
    HloClamp "stablehlo_clamp" 168;
    HloConcatenate "stablehlo_concatenate" 169 options_2(1) [Long("dimension")];
    HloBroadcastInDim "stablehlo_broadcast_in_dim" 170 options_2(2) [Longs("broadcast_dimensions")];
    HloConvolution "stablehlo_convolution" 171 options_2(4) [
        Longs("window_strides"), Longs("padding"), Longs("lhs_dilation"), Longs("rhs_dilation"), Text("window_reversal"),
        Long("input_batch_dimension"), Long("input_feature_dimension"), Longs("input_spatial_dimensions"),
        Long("kernel_input_feature_dimension"), Long("kernel_output_feature_dimension"),
        Longs("kernel_spatial_dimensions"),
        Long("output_batch_dimension"), Long("output_feature_dimension"), Longs("output_spatial_dimensions"),
        Long("feature_group_count"), Long("batch_group_count"), PRECISION,
    ];
    HloSlice "stablehlo_slice" 172 options_2(3) [Longs("start_indices"), Longs("limit_indices"), Longs("strides")];
    HloCustomCall "stablehlo_custom_call" 173 options_2(5) [
        Text("call_target_name"), Bool("has_side_effect"), Text("backend_config"), Int("api_version"), Subgraphs,
        Text("custom_attributes"),
    ];
    HloReduce "stablehlo_reduce" 174 options_2(6) [Longs("dimensions"), Subgraph(0)];
    HloAbs "stablehlo_abs" 175;
    HloAnd "stablehlo_and" 176;
    HloCosine "stablehlo_cosine" 177;
    HloExponential "stablehlo_exponential" 178;
    HloFloor "stablehlo_floor" 179;
    HloLog "stablehlo_log" 180;
    HloMinimum "stablehlo_minimum" 181;
    HloNegate "stablehlo_negate" 182;
    HloOr "stablehlo_or" 183;
    HloPower "stablehlo_power" 184;
    HloRemainder "stablehlo_remainder" 185;
    HloRsqrt "stablehlo_rsqrt" 186;
    HloSelect "stablehlo_select" 187;
    HloSubtract "stablehlo_subtract" 188;
    HloTanh "stablehlo_tanh" 189;
    HloScatter "stablehlo_scatter" 190 options_2(7) [
        Bool("indices_are_sorted"), Longs("update_window_dims"), Longs("inserted_window_dims"),
        Longs("scatter_dims_to_operand_dims"), Long("index_vector_dim"), Bool("unique_indices"), Subgraph(0),
    ];
    HloCompare "stablehlo_compare" 191 options_2(8) [Int("comparison_direction"), Int("compare_type")];
    HloConvert "stablehlo_convert" 192;
    HloDynamicSlice "stablehlo_dynamic_slice" 193 options_2(9) [Longs("slice_sizes")];
    HloDynamicUpdateSlice "stablehlo_dynamic_update_slice" 194;
    HloPad "stablehlo_pad" 195 options_2(10)
        [Longs("edge_padding_low"), Longs("edge_padding_high"), Longs("interior_padding")];
    HloIota "stablehlo_iota" 196 options_2(11) [Long("iota_dimension")];
    HloDotGeneral "stablehlo_dot_general" 197 options_2(12) [
        Longs("lhs_batching_dimensions"), Longs("rhs_batching_dimensions"),
        Longs("lhs_contracting_dimensions"), Longs("rhs_contracting_dimensions"), PRECISION,
    ];
    HloReduceWindow "stablehlo_reduce_window" 198 options_2(13) [
        Longs("window_dimensions"), Longs("window_strides"), Longs("base_dilations"), Longs("window_dilations"),
        Longs("padding"), Subgraph(0),
    ];
    HloSort "stablehlo_sort" 199 options_2(14) [Long("dimension"), Bool("is_stable"), Subgraph(0)];
    HloWhile "stablehlo_while" 200 options_2(15) [Subgraph(0), Subgraph(1)];
    HloGather "stablehlo_gather" 201 options_2(16) [
        Longs("offset_dims"), Longs("collapsed_slice_dims"), Longs("start_index_map"), Long("index_vector_dim"),
        Longs("slice_sizes"), Bool("indices_are_sorted"),
    ];
    HloTranspose "stablehlo_transpose" 202 options_2(17) [Longs("permutation")];
    HloRngBitGenerator "stablehlo_rng_bit_generator" 204 options_2(19)
        [Choice("algorithm", &["DEFAULT", "PHILOX", "THREEFRY"])];
    HloShiftLeft "stablehlo_shift_left" 207;
    HloCbrt "stablehlo_cbrt" 208;
    HloCase "stablehlo_case" 209 options_2(23) [Subgraphs];
}
