//! Programs in text, before and after a pipeline.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Pass, Pipeline};
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Interpreter, Ir, Registry, Symbol, SymbolTable, Traits, Type, text};
use tensorkiln_tfl as tfl;
use tensorkiln_tfl::target::{Target, Targets};

const ALIASES: &str = "
!f = tensor<2x2xf32>
!q = tensor<2x2x!quant.uniform<i8:f32, 0.5:3>>
!fine = tensor<2x2x!quant.uniform<i8:f32, 0.25:-1>>
!wide = tensor<2x2x!quant.uniform<i16:f32, 0.25>>
";

fn registry() -> Registry {
    Registry::new().with_dialect(&tfl::DIALECT)
}

pub(crate) fn parse(source: &str) -> Ir {
    text::parse(&registry(), "test.mlir", &format!("{ALIASES}{source}")).unwrap()
}

pub(crate) fn after(pipeline: &str, source: &str) -> Ir {
    let mut ir = parse(source);
    Pipeline::parse(&registry(), pipeline).unwrap().run(&mut ir).unwrap();
    ir
}

pub(crate) fn assert_untouched(pipeline: &str, source: &str) {
    assert_eq!(after(pipeline, source).to_string(), parse(source).to_string());
}

/// The names of the ops in a function, apart from constants and terminators.
pub(crate) fn ops(ir: &Ir, function: &str) -> String {
    let function = SymbolTable::of(ir, ir.root()).lookup(Symbol::new(function)).unwrap();
    let is_listed = |&op: &_| !ir.has(op, Traits::CONSTANT) && !ir.has(op, Traits::TERMINATOR);
    let ops = ir.walk(function).into_iter().skip(1).filter(is_listed);
    ops.map(|op| ir.def(op).short_name()).collect::<Vec<_>>().join(" ")
}

/// The numbers that `function` gives for inputs that count up in halves. Quantized ports are cast.
pub(crate) fn results(ir: &Ir, function: &str) -> Vec<Vec<f64>> {
    let op = SymbolTable::of(ir, ir.root()).lookup(Symbol::new(function)).unwrap();
    let (inputs, outputs) = Func::signature(ir, op);
    let input = |ty: &Type| {
        let term = ty.expressed().term().unwrap();
        let sizes = term.shape().sizes().unwrap();
        let values = (0..sizes.iter().product()).map(|at: usize| at as f64 / 2.0 - 1.0).collect();
        let numbers = Tensor::from_values(term.dtype(), &sizes, values).unwrap();
        ty.quantize(numbers.into()).unwrap().tensor().unwrap().clone()
    };
    let inputs: Vec<Tensor> = inputs.iter().map(input).collect();
    let stored = Interpreter::new(ir).run(function, &inputs).unwrap();
    let numbers = |(ty, stored): (&Type, Tensor)| {
        ty.dequantize(stored.into()).unwrap().tensor().unwrap().to_vec()
    };
    outputs.iter().zip(stored).map(numbers).collect()
}

/// Runs `pipeline`, which must keep the results of `@main`.
pub(crate) fn equivalent(pipeline: &str, source: &str) -> Ir {
    let ir = after(pipeline, source);
    assert_eq!(results(&ir, "main"), results(&parse(source), "main"), "{ir}");
    ir
}

/// Runs `passes` with `target` as their setting.
pub(crate) fn for_target(target: Target, passes: &[&'static Pass], ir: &mut Ir) {
    Pipeline::of(passes).with_setting(Targets::new(&[target])).run(ir).unwrap();
}
