//! The passes that exist only to match TensorFlow's `tf-opt`, under its names and with its options. No
//! conversion runs them.
//!
//! ```
//! use tensorkiln_ir::{Registry, pass::Pipeline, text};
//!
//! let registry = tensorkiln_tf_opt::register(Registry::new());
//! let source = r#"func.func @f(%row: tensor<3xf32>, %x: tensor<2x3xf32>) -> tensor<2x3xf32> {
//!     %sizes = arith.constant dense<[2, 3]> : tensor<2xi32>
//!     %rows = "tf.BroadcastTo"(%row, %sizes) : (tensor<3xf32>, tensor<2xi32>) -> tensor<2x3xf32>
//!     %y = "tf.Mul"(%rows, %x) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
//!     return %y : tensor<2x3xf32>
//! }"#;
//! let mut ir = text::parse(&registry, "scale.mlir", source)?;
//! Pipeline::parse(&registry, "tf-broadcast-fold")?.run(&mut ir)?;
//! assert!(!ir.to_string().contains("tf.BroadcastTo"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod executor;
pub mod quantize;
pub mod stablehlo;
pub mod tf;
pub mod tf_to_tfl;
pub mod tfl;

use tensorkiln_ir::Registry;

/// Adds these passes to `registry`, with the dialects that they work on.
pub fn register(registry: Registry) -> Registry {
    let dialects = [
        &tensorkiln_tf_dialect::DIALECT,
        &tensorkiln_tf_dialect::saved_model::DIALECT,
        &tensorkiln_tf_executor::DIALECT,
        &tensorkiln_tf_device::DIALECT,
        &tensorkiln_tfl::DIALECT,
        &quantize::annotations::CASTS,
        &quantize::annotations::STATISTICS,
    ];
    let families = [
        tf::PASSES,
        executor::PASSES,
        tf_to_tfl::PASSES,
        tfl::PASSES,
        stablehlo::PASSES,
        quantize::PASSES,
    ];
    let registry = dialects.into_iter().fold(registry, Registry::with_dialect);
    tensorkiln_stablehlo::register(registry).with_passes(&families.concat())
}
