//! The StableHLO release in which each version of each op appeared.

use super::Version;

/// The forms of an op: `name_v1`, and perhaps `name_v2`.
pub(super) struct History {
    pub(super) first: Version,
    pub(super) second: Option<Version>,
    /// The attributes that only the second form has.
    pub(super) added: &'static [&'static str],
}

const ALGORITHM: &[&str] = &[
    "lhs_precision_type",
    "rhs_precision_type",
    "accumulation_type",
    "lhs_component_count",
    "rhs_component_count",
    "num_primitive_operations",
    "allow_imprecise_accumulation",
];

/// The history of the op with this name, which has no dialect prefix.
pub(super) fn of(name: &str) -> History {
    let first = match name {
        "collective_broadcast" => Version(0, 16),
        "composite" => Version(0, 19),
        "tan" => Version(1, 4),
        "async_start" | "async_done" => Version(1, 15),
        "collective_reduce" => Version(1, 19),
        _ => Version::OLDEST,
    };
    let (second, added): (_, &[&str]) = match name {
        "dynamic_conv" => (Version(0, 20), &[]),
        "gather" | "dynamic_gather" => {
            (Version(1, 1), &["operand_batching_dims", "start_indices_batching_dims"])
        }
        "scatter" => (Version(1, 1), &["input_batching_dims", "scatter_indices_batching_dims"]),
        "all_gather" | "all_reduce" | "all_to_all" => (Version(1, 5), &[]),
        "dot_general" => (Version(1, 6), ALGORITHM),
        "exponential" => (Version(1, 9), &["result_accuracy"]),
        "cbrt"
        | "cosine"
        | "exponential_minus_one"
        | "log"
        | "log_plus_one"
        | "logistic"
        | "rsqrt"
        | "sine"
        | "sqrt"
        | "tan"
        | "tanh" => (Version(1, 10), &["result_accuracy"]),
        "send" | "recv" => (Version(1, 12), &["source_target_pairs"]),
        "composite" => (Version(1, 14), &[]),
        "custom_call" => (Version(1, 18), &["result_tilings"]),
        "collective_broadcast" => (Version(1, 20), &["has_dynamic_root"]),
        _ => return History { first, second: None, added: &[] },
    };
    History { first, second: Some(second), added }
}
