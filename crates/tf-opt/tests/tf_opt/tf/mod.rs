//! The passes on `tf`.

mod broadcast_fold;
mod layout;
mod unused_arguments;
mod xla_call_module;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::{Tensor, Term};
use tensorkiln_ir::{Interpreter, Ir};

use crate::*;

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
    let ir = after(pipeline, source);
    assert_eq!(results(&ir), results(&parse(source)), "{ir}");
    ir.to_string()
}
