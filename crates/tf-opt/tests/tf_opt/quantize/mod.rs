//! The passes of TensorFlow's quantizers.

mod stablehlo_lifting;
mod stablehlo_quantizing;
mod statistics;
mod tf_lifting;
mod tf_quantizing;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Interpreter, Ir, text};

/// `T` stands for a matrix of floats, and `Q(scale:zero)` for a quantized one.
fn parse(source: &str) -> Ir {
    let mut parts = source.split("Q(");
    let mut source = parts.next().unwrap().to_owned();
    for (mapping, rest) in parts.map(|part| part.split_once(')').unwrap()) {
        source += &format!("tensor<2x2x!quant.uniform<i8:f32, {mapping}>>{rest}");
    }
    for before in [" ", "("] {
        for after in [",", ")", " ", "\n"] {
            source = source
                .replace(&format!("{before}T{after}"), &format!("{before}tensor<2x2xf32>{after}"));
        }
    }
    text::parse(&crate::registry(), "test.mlir", &source).unwrap()
}

fn pipeline(text: &str) -> Pipeline {
    Pipeline::parse(&crate::registry(), text).unwrap()
}

fn after(passes: &str, ir: &Ir) -> Ir {
    let mut ir = ir.clone();
    pipeline(passes).run(&mut ir).unwrap();
    ir
}

/// The message with which `passes` fail. They must leave the program as it was.
fn refusal(passes: &str, ir: &Ir) -> String {
    let mut changed = ir.clone();
    let errors = pipeline(passes).run(&mut changed).unwrap_err();
    assert_eq!(changed.to_string(), ir.to_string());
    errors.to_string()
}

/// All elements that `@main` gives for a fixed matrix.
fn run(ir: &Ir) -> Vec<f32> {
    let input = Tensor::from_values(DType::F32, &[2, 2], vec![0.5_f32, -1.25, 2.0, 0.75]).unwrap();
    Interpreter::new(ir).run("main", &[input]).unwrap().iter().flat_map(Tensor::to_vec).collect()
}

#[track_caller]
fn assert_close(found: &Ir, wanted: &Ir, tolerance: f32) {
    let ours = run(found);
    let theirs = run(wanted);
    let is_close = ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(is_close && ours.len() == theirs.len(), "{ours:?} is not {theirs:?} in {found}");
}

fn count(ir: &Ir, part: &str) -> usize {
    ir.to_string().matches(part).count()
}

/// The names of the ops in the first function called `name`, without constants and the `return`.
fn ops_of(ir: &Ir, name: &str) -> Vec<&'static str> {
    let function =
        tensorkiln_ir::SymbolTable::of(ir, ir.root()).lookup(tensorkiln_ir::Symbol::new(name));
    let ops = ir.ops(ir.body(function.unwrap_or_else(|| panic!("no @{name} in {ir}"))).unwrap());
    let names = ops.map(|op| ir.def(op).short_name());
    names.filter(|name| !["Const", "constant", "return"].contains(name)).collect()
}
