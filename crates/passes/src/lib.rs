//! Whatever names the ops of two dialects: conversions, and the pipelines that compose them. Each
//! conversion is a module behind a Cargo feature of the same name.
//!
//! ```
//! # #[cfg(feature = "tf-to-tfl")] {
//! let source = r#"func.func @main(%x: tensor<4xf32>) -> tensor<*xf32> {
//!     %sum = "tf.AddV2"(%x, %x) : (tensor<4xf32>, tensor<4xf32>) -> tensor<*xf32>
//!     %y = "tf.Relu6"(%sum) : (tensor<*xf32>) -> tensor<*xf32>
//!     return %y : tensor<*xf32>
//! }"#;
//! let mut ir = tensorkiln_ir::text::parse(&tensorkiln_passes::registry(), "sum.mlir", source)?;
//! tensorkiln_passes::tf_to_tfl::pipeline().run(&mut ir)?;
//! assert!(ir.to_string().contains(r#"tfl.add %arg0, %arg0 {fused_activation_function = "RELU6"}"#));
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "aten-to-tfl")]
pub mod aten_to_tfl;
pub mod frontends;
#[cfg(feature = "onnx-to-tfl")]
pub mod onnx_to_tfl;
pub mod pipelines;
#[cfg(any(feature = "quantize-stablehlo", feature = "to-tfl"))]
pub mod quantization;
#[cfg(feature = "quantize-stablehlo")]
pub mod quantize_stablehlo;
#[cfg(feature = "to-tfl")]
pub mod quantize_tfl;
#[cfg(feature = "stablehlo-to-tfl")]
pub mod stablehlo_to_tfl;
pub mod stages;
#[cfg(feature = "tf-graphs")]
pub mod tf_graphs;
#[cfg(feature = "tf-to-tfl")]
pub mod tf_to_tfl;
#[cfg(feature = "to-stablehlo")]
pub mod to_stablehlo;
#[cfg(feature = "to-tfl")]
pub mod to_tfl;
#[cfg(feature = "to-tfl")]
mod trained_variables;
#[cfg(feature = "xla-call-module")]
pub mod xla_call_module;

use tensorkiln_ir::Registry;

/// The dialects and passes of every conversion that is enabled.
pub fn registry() -> Registry {
    let conversions: &[fn(Registry) -> Registry] = &[
        #[cfg(feature = "tf-graphs")]
        tf_graphs::register,
        #[cfg(feature = "to-tfl")]
        to_tfl::register,
        #[cfg(feature = "tf-to-tfl")]
        tf_to_tfl::register,
        #[cfg(feature = "aten-to-tfl")]
        aten_to_tfl::register,
        #[cfg(feature = "onnx-to-tfl")]
        onnx_to_tfl::register,
        #[cfg(feature = "to-stablehlo")]
        to_stablehlo::register,
        #[cfg(feature = "stablehlo-to-tfl")]
        stablehlo_to_tfl::register,
        #[cfg(feature = "xla-call-module")]
        xla_call_module::register,
        #[cfg(feature = "quantize-stablehlo")]
        |registry| registry.with_passes(&[&quantization::QUANTIZE_STABLEHLO]),
    ];
    let shared = Registry::new().with_dialect(&tensorkiln_nn::DIALECT);
    conversions.iter().fold(shared, |registry, register| register(registry))
}
