//! The built-in ops for which LiteRT has no kernel. A model that holds one is read and written, but
//! does not run.

use tensorkiln_ir::RegionId;

use super::listed::listed;
use super::prelude::*;
use crate::builtin::Slot::{Bool, Int, Ints, Long, Longs, Subgraph, Subgraphs, Text};

macro_rules! opaque {
    ($($name:ident $text:literal $($table:ident [$($slot:expr),* $(,)?])?;)*) => {
        listed! { OPS; $(
            $name $text $($table [$($slot),*])? {
                /// The subgraphs that its options name.
                regions: Vec<RegionId>,
            };
        )*}
    };
}

const PRECISION: Slot = Ints("precision_config");

opaque! {
    ConcatEmbeddings "concat_embeddings" ConcatEmbeddings
        [Int("num_channels"), Ints("num_columns_per_channel"), Ints("embedding_dim_per_channel")];
    Call "call" Call [Subgraph(0)];

    StablehloLogistic "stablehlo_logistic";
    StablehloDivide "stablehlo_divide";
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
    StablehloCosine "stablehlo_cosine";
    StablehloExponential "stablehlo_exponential";
    StablehloFloor "stablehlo_floor";
    StablehloLog "stablehlo_log";
    StablehloNegate "stablehlo_negate";
    StablehloOr "stablehlo_or";
    StablehloPower "stablehlo_power";
    StablehloRemainder "stablehlo_remainder";
    StablehloRsqrt "stablehlo_rsqrt";
    StablehloSelect "stablehlo_select";
    StablehloSubtract "stablehlo_subtract";
    StablehloTanh "stablehlo_tanh";
    StablehloCompare "stablehlo_compare" StablehloCompare [Int("comparison_direction"), Int("compare_type")];
    StablehloConvert "stablehlo_convert";
    StablehloDynamicSlice "stablehlo_dynamic_slice" StablehloDynamicSlice [Longs("slice_sizes")];
    StablehloDynamicUpdateSlice "stablehlo_dynamic_update_slice";
    StablehloIota "stablehlo_iota" StablehloIota [Long("iota_dimension")];
    StablehloDotGeneral "stablehlo_dot_general" StablehloDotGeneral [
        Longs("lhs_batching_dimensions"), Longs("rhs_batching_dimensions"),
        Longs("lhs_contracting_dimensions"), Longs("rhs_contracting_dimensions"), PRECISION,
    ];
    StablehloSort "stablehlo_sort" StablehloSort [Long("dimension"), Bool("is_stable"), Subgraph(0)];
    StablehloWhile "stablehlo_while" StablehloWhile [Subgraph(0), Subgraph(1)];
    StablehloTranspose "stablehlo_transpose" StablehloTranspose [Longs("permutation")];
    StablehloCbrt "stablehlo_cbrt";
}
