//! Samples as a library's user passes them.

use tensorkiln_ir::dialects::quant::Scaling;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Diagnostics, Ir, OpId, OpState, Registry, Symbol, Type, Value, text};
use tensorkiln_quantize::{
    Backend, Channels, Layers, Mode, Quantizer, Range, RangeOf, Recipe, Sample, WeightFormat,
    Weights,
};

/// A dialect without integer kernels, which therefore adds no op.
struct FloatsOnly;

impl Backend for FloatsOnly {
    fn kind(&self, ir: &Ir, op: OpId) -> String {
        ir.name(op).to_owned()
    }

    fn kernel(&self, _: &Ir, _: OpId, _: u32) -> Result<Scaling, &'static str> {
        Err("it has no integer kernel")
    }

    fn weights(&self, _: &Ir, _: OpId) -> Vec<Weights> {
        Vec::new()
    }

    fn has_hybrid_kernel(&self, _: &Ir, _: OpId, _: WeightFormat) -> bool {
        false
    }

    fn channels(&self, _: &Ir, _: OpId) -> Channels {
        Channels::Mixed
    }

    fn bounds(&self, _: &Ir, _: OpId) -> Option<Range> {
        None
    }

    fn is_elementwise(&self, _: &Ir, _: OpId) -> bool {
        false
    }

    fn depth_that_matters(&self, _: &Ir, _: OpId) -> Option<f32> {
        None
    }

    fn is_cast(&self, _: &Ir, _: OpId) -> bool {
        false
    }

    fn cast(&self, _: Value, _: Type) -> OpState {
        unreachable!("no type changes")
    }

    fn constant(&self, _: Tensor, _: Type) -> OpState {
        unreachable!("no type changes")
    }

    fn prepare(&self, _: &mut Ir, _: &Layers) -> Result<(), Diagnostics> {
        Ok(())
    }

    fn adapt(
        &self,
        _: &mut Ir,
        _: &Layers,
        _: RangeOf,
    ) -> Result<Vec<(Value, Range)>, Diagnostics> {
        Ok(Vec::new())
    }

    fn finish(&self, _: &mut Ir) {}
}

#[test]
fn a_sample_that_lacks_an_input_is_refused() {
    let source = "func.func @main(%x: tensor<2xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
        return %y : tensor<2xf32>
    }";
    let ir = text::parse(&Registry::new(), "test.mlir", source).unwrap();
    let run = |counts: [usize; 2]| {
        let input = Tensor::vector(DType::F32, vec![1.0_f32, 2.0]);
        let samples = counts.map(|count| Sample {
            function: Symbol::new("main"),
            inputs: vec![input.clone(); count],
        });
        let mut quantizer = Quantizer::new(&FloatsOnly);
        quantizer.recipe = Some(Recipe::of(Mode::Int8.into()));
        quantizer.samples = &samples;
        quantizer.run(&ir).map(drop)
    };
    run([2, 2]).unwrap();
    let error = run([1, 2]).unwrap_err().to_string();
    assert!(
        error.contains(r#"sample 1 does not run: it has 1 of the 2 inputs of "main""#),
        "{error}"
    );
}
