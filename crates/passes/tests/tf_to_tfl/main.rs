//! The tests of the passes from `tf` to `tfl`.

mod branches_and_loops;
mod composites;
mod lists;
mod pipeline;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Interpreter, Ir, Type, text};
use tensorkiln_passes::registry;

const ALIASES: &str =
    "!b = tensor<i1>\n!i = tensor<i32>\n!v = tensor<2xf32>\n!any = tensor<*xf32>\n";

fn parse(source: &str) -> Ir {
    text::parse(&registry(), "test.mlir", &format!("{ALIASES}{source}")).unwrap()
}

fn after(pipeline: &str, source: &str) -> Ir {
    let mut ir = parse(source);
    Pipeline::parse(&registry(), pipeline).unwrap().run(&mut ir).unwrap();
    ir
}

/// The message with which `pipeline` fails. It must leave the program as it was.
fn refusal(pipeline: &str, source: &str) -> String {
    let mut ir = parse(source);
    let errors = Pipeline::parse(&registry(), pipeline).unwrap().run(&mut ir).unwrap_err();
    assert_eq!(ir.to_string(), parse(source).to_string());
    errors.to_string()
}

fn assert_untouched(pipeline: &str, source: &str) {
    assert_eq!(after(pipeline, source).to_string(), parse(source).to_string());
}

/// What `@main` gives for fixed inputs, of which every integer is 2.
fn results(ir: &Ir) -> Vec<Tensor> {
    let input = |(number, ty): (usize, &Type)| {
        let term = ty.term().unwrap();
        let dtype = term.dtype();
        let sizes = term.shape().sizes().unwrap();
        let value = |at| {
            if dtype.is_float() { ((at * 5 + number * 3) % 11) as f64 / 8.0 - 0.5 } else { 2.0 }
        };
        Tensor::from_values(dtype, &sizes, (0..sizes.iter().product()).map(value).collect())
            .unwrap()
    };
    let (inputs, _) = Func::signature(ir, Func::all_public(ir)[0]);
    Interpreter::new(ir)
        .run("main", &inputs.iter().enumerate().map(input).collect::<Vec<_>>())
        .unwrap()
}
