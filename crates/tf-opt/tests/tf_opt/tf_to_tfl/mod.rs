//! The passes from `tf` to `tfl`.

mod branches_and_loops;
mod composites;
mod lists;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::Tensor;
use tensorkiln_ir::{Interpreter, Ir, Type};

use crate::*;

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
