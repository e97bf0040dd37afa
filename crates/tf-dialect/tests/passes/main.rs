//! The passes of the `tf` dialect.

mod canonical;
mod definitions;
mod freezing;
mod functions;
mod shape_inference;
mod tables;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::{Tensor, Term};
use tensorkiln_ir::{Diagnostics, Interpreter, Ir, Registry, text};
use tensorkiln_tf_dialect as tf;

fn registry() -> Registry {
    Registry::new().with_dialect(&tf::DIALECT).with_dialect(&tf::saved_model::DIALECT)
}

fn run(pipeline: &str, source: &str) -> Result<Ir, Diagnostics> {
    let mut ir = text::parse(&registry(), "tf.mlir", source)?;
    Pipeline::parse(&registry(), pipeline).unwrap().run(&mut ir).map(|()| ir)
}

/// The results of `@main`, the first function, on small whole numbers.
fn results(ir: &Ir) -> Vec<Tensor> {
    let (types, _) = Func::signature(ir, Func::all_public(ir)[0]);
    let input = |(seed, ty): (i64, &tensorkiln_ir::Type)| {
        let term = ty.term().unwrap();
        let count = term.shape().element_count().unwrap() as i64;
        let numbers = (0..count).map(|at| (at * at + seed) % 11 - 4).collect();
        let flat = Term::from(Tensor::vector(term.dtype(), numbers));
        flat.reshape(term.dims().unwrap()).unwrap().tensor().unwrap().clone()
    };
    Interpreter::new(ir).run("main", &Vec::from_iter((5..).zip(types).map(input))).unwrap()
}

/// Gives the text after `pipeline`.
fn assert_keeps_results(pipeline: &str, source: &str) -> String {
    let after = run(pipeline, source).unwrap();
    assert_eq!(results(&after), results(&run("", source).unwrap()), "{after}");
    after.to_string()
}

fn assert_unchanged(pipeline: &str, source: &str) {
    assert_eq!(run(pipeline, source).unwrap().to_string(), run("", source).unwrap().to_string());
}

/// Checks that `pipeline` fails with `reason`, and leaves the program as it was.
fn assert_refused(pipeline: &str, source: &str, reason: &str) {
    let mut ir = run("", source).unwrap();
    let before = ir.to_string();
    let message = Pipeline::parse(&registry(), pipeline).unwrap().run(&mut ir).unwrap_err();
    assert!(message.to_string().contains(reason), "{message}");
    assert_eq!(ir.to_string(), before);
}
