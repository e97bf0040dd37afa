//! The dialect and its passes.

mod dialect;
mod lifting;
mod placement;
mod programs;
mod tpu_clusters;
mod tpu_programs;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Diagnostics, Interpreter, Ir, Registry, text};

/// What every source may use.
const ALIASES: &str = "
!i = tensor<i32>
!b = tensor<i1>
!v = tensor<!tf_type.resource<tensor<i32>>>
!key = tensor<3x!tf_type.string>
";

fn registry() -> Registry {
    Registry::new()
        .with_dialect(&tensorkiln_tf_dialect::DIALECT)
        .with_dialect(&tensorkiln_tf_device::DIALECT)
}

fn read(source: &str) -> Result<Ir, Diagnostics> {
    text::parse(&registry(), "test.mlir", &format!("{ALIASES}{source}"))
}

/// Runs `passes`. If they fail, they must not have changed anything.
#[track_caller]
fn run(passes: &str, source: &str) -> Result<Ir, Diagnostics> {
    let mut ir = read(source).unwrap_or_else(|error| panic!("{error}\n{source}"));
    let before = ir.to_string();
    let outcome = Pipeline::parse(&registry(), passes).unwrap().run(&mut ir);
    if let Err(error) = outcome {
        assert_eq!(ir.to_string(), before, "{error}");
        return Err(error);
    }
    Ok(ir)
}

#[track_caller]
fn fails(passes: &str, source: &str, message: &str) {
    let error = run(passes, source).map(|ir| ir.to_string()).unwrap_err().to_string();
    assert!(error.contains(message) && error.starts_with("test.mlir:"), "{error}");
}

#[track_caller]
fn stays(passes: &str, source: &str) {
    assert_eq!(run(passes, source).unwrap().to_string(), read(source).unwrap().to_string());
}

/// The ops of the first function in short, with brackets around what an op holds.
fn outline(ir: &Ir) -> String {
    fn inside(ir: &Ir, op: tensorkiln_ir::OpId) -> String {
        let blocks = ir.regions(op).iter().flat_map(|&region| ir.blocks(region));
        let ops = blocks.flat_map(|&block| ir.ops(block)).filter(|&op| ir.next_op(op).is_some());
        let show = |op| match ir.regions(op) {
            [] => ir.def(op).short_name().to_owned(),
            _ => format!("{}[{}]", ir.def(op).short_name(), inside(ir, op)),
        };
        ops.map(show).collect::<Vec<_>>().join(" ")
    }
    inside(ir, ir.first_op(ir.root_body()).unwrap())
}

/// The results of `@main` on integers.
#[track_caller]
fn results(ir: &Ir, inputs: &[i64]) -> Vec<i64> {
    let inputs: Vec<Tensor> =
        inputs.iter().map(|&input| Tensor::scalar(DType::I32, input)).collect();
    let outputs =
        Interpreter::new(ir).run("main", &inputs).unwrap_or_else(|error| panic!("{error}\n{ir}"));
    outputs.iter().flat_map(Tensor::to_vec::<i64>).collect()
}
