//! The passes on `tfl`.

mod alternatives;
mod pinning;
mod quantized;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Interpreter, Ir, Symbol, SymbolTable, Traits, Type};

use crate::*;

fn signature(ir: &Ir) -> (&'static [Type], &'static [Type]) {
    Func::signature(ir, Func::all_public(ir)[0])
}

/// The names of the ops in a function, apart from constants and terminators.
fn ops(ir: &Ir, function: &str) -> String {
    let function = SymbolTable::of(ir, ir.root()).lookup(Symbol::new(function)).unwrap();
    let is_listed = |&op: &_| !ir.has(op, Traits::CONSTANT) && !ir.has(op, Traits::TERMINATOR);
    let ops = ir.walk(function).into_iter().skip(1).filter(is_listed);
    ops.map(|op| ir.def(op).short_name()).collect::<Vec<_>>().join(" ")
}

/// The numbers that `function` gives for inputs that count up in halves. Quantized ports are cast.
fn results(ir: &Ir, function: &str) -> Vec<Vec<f64>> {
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
fn equivalent(pipeline: &str, source: &str) -> Ir {
    let ir = after(pipeline, source);
    assert_eq!(results(&ir, "main"), results(&parse(source), "main"), "{ir}");
    ir
}
