//! The passes that match `tf-opt`, by family.

mod executor;
mod quantize;
mod stablehlo;
mod tf;
mod tf_to_tfl;
mod tfl;

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::{Ir, Registry, text};

/// What a source may use, unless it defines the name itself.
const ALIASES: [(&str, &str); 8] = [
    ("!b", "tensor<i1>"),
    ("!i", "tensor<i32>"),
    ("!v", "tensor<2xf32>"),
    ("!any", "tensor<*xf32>"),
    ("!f", "tensor<2x2xf32>"),
    ("!q", "tensor<2x2x!quant.uniform<i8:f32, 0.5:3>>"),
    ("!fine", "tensor<2x2x!quant.uniform<i8:f32, 0.25:-1>>"),
    ("!wide", "tensor<2x2x!quant.uniform<i16:f32, 0.25>>"),
];

fn registry() -> Registry {
    tensorkiln_tf_opt::register(tensorkiln_passes::registry())
}

fn parse(source: &str) -> Ir {
    let unclaimed = ALIASES.iter().filter(|(name, _)| !source.contains(&format!("{name} = ")));
    let aliases: String = unclaimed.map(|(name, ty)| format!("{name} = {ty}\n")).collect();
    text::parse(&registry(), "test.mlir", &format!("{aliases}{source}")).unwrap()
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
