//! Each `.mlir` file in `snapshots/` names its passes in a `// RUN:` line, and the `.snap` file beside it has what
//! they make of it. Run with `INSTA_UPDATE=always` to accept a change.
//!
//! A snapshot can be accepted by mistake, so more is checked: each function computes what it did, one whose name
//! starts with `not_` stays as it is, and every other one changes.

use std::fs;
use std::iter::zip;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::{DType, Tensor, Term};
use tensorkiln_ir::text::{self, PrintOptions};
use tensorkiln_ir::{Interpreter, Ir, OpId, Symbol, SymbolTable, Type};
use tensorkiln_passes::registry;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/passes/snapshots");

fn printed(ir: &Ir, function: OpId) -> String {
    let mut options = PrintOptions::default();
    options.elide_above = Some(16);
    text::print(ir, function, &options)
}

/// Numbers between -4 and 4 in no order, which differ with `seed`.
fn input((seed, ty): (usize, &Type)) -> Tensor {
    let dims = ty.shape().unwrap().dims().unwrap();
    let sizes = Vec::from_iter(dims.iter().map(|dim| dim.get().unwrap_or(2)));
    let numbers =
        (0..sizes.iter().product()).map(|at: usize| 4.0 * ((at * at + 7 * seed + 1) as f64).sin());
    let wide = Tensor::from_values(DType::F64, &sizes, numbers.collect()).unwrap();
    Term::from(wide).convert(ty.dtype().unwrap()).unwrap().tensor().unwrap().computed()
}

fn check_function(before: &Ir, after: &Ir, function: OpId) {
    let name = before.symbol(function).unwrap().as_str();
    let rewritten = SymbolTable::of(after, after.root()).lookup(Symbol::new(name)).unwrap();
    let is_kept = printed(before, function) == printed(after, rewritten);
    assert_eq!(is_kept, name.starts_with("not_"), "{}", printed(after, rewritten));

    let inputs = Vec::from_iter(Func::signature(before, function).0.iter().enumerate().map(input));
    let [expected, found] =
        [before, after].map(|ir| Interpreter::new(ir).run(name, &inputs).unwrap());
    for (expected, found) in zip(expected, found) {
        assert_eq!(expected.sizes(), found.sizes(), "{name}");
        for (a, b) in zip(expected.to_vec::<f64>(), found.to_vec::<f64>()) {
            let is_close = (a - b).abs() <= 1e-4 * a.abs().max(1.0);
            assert!(is_close || a == b || a.is_nan() && b.is_nan(), "{name}: {a} became {b}");
        }
    }
}

#[test]
fn passes_give_their_snapshots() {
    let registry = registry();
    for entry in fs::read_dir(FOLDER).unwrap() {
        let path = entry.unwrap().path();
        let Some(name) = path.file_name().unwrap().to_str().unwrap().strip_suffix(".mlir") else {
            continue;
        };
        let source = fs::read_to_string(&path).unwrap();
        let passes = source.lines().find_map(|line| line.strip_prefix("// RUN: ")).unwrap();
        let before = text::parse(&registry, name, &source).unwrap();
        let mut after = before.clone();
        Pipeline::parse(&registry, passes).unwrap().run(&mut after).unwrap();
        after.verify().unwrap();

        for function in Func::all_public(&before) {
            check_function(&before, &after, function);
        }
        let mut changed = Func::all_in(&after, after.root());
        changed.retain(|&function| !after.symbol(function).unwrap().as_str().starts_with("not_"));
        let text = Vec::from_iter(changed.into_iter().map(|function| printed(&after, function)));
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, text.join("\n"));
        });
    }
}
