//! MLIR itself reads what we print. It knows none of our dialects, but checks the structure, the dominance,
//! and all types and attributes of its own.

use melior::dialect::DialectRegistry;
use melior::ir::Module;
use melior::ir::operation::OperationLike;
use tensorkiln::ir::Ir;
use tensorkiln::ir::text::{self, PrintOptions};
use tensorkiln::{Compiler, Mode, Options};
use tensorkiln_passes::frontends::Frontends;
use tensorkiln_passes::pipelines;

const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_convnet");

const LOOP: &str = r#"func.func @main(%x: tensor<2xf32>, %n: tensor<i32>) -> tensor<2xf32> {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %y:2 = stablehlo.while(%i = %one, %v = %x) : tensor<i32>, tensor<2xf32> cond {
        %more = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %more : tensor<i1>
    } do {
        %next = stablehlo.add %i, %one : tensor<i32>
        %grown = stablehlo.multiply %v, %x : tensor<2xf32>
        stablehlo.return %next, %grown : tensor<i32>, tensor<2xf32>
    }
    return %y#1 : tensor<2xf32>
}"#;

fn load(path: impl AsRef<std::path::Path>) -> Ir {
    Compiler::new().load(path.as_ref(), &Default::default()).unwrap()
}

fn generic_form(ir: &Ir) -> String {
    let mut options = PrintOptions::default();
    options.generic = true;
    options.locations = true;
    text::print(ir, ir.root(), &options)
}

fn is_accepted(text: &str) -> bool {
    let registry = DialectRegistry::new();
    let context = melior::Context::new();
    melior::utility::register_all_dialects(&registry);
    context.append_dialect_registry(&registry);
    context.set_allow_unregistered_dialects(true);
    Module::parse(&context, text).is_some_and(|module| module.as_operation().verify())
}

fn check(ir: &Ir, dialect: &str) {
    let text = generic_form(ir);
    assert!(text.contains(&format!("\"{dialect}.")), "{text}");
    assert!(is_accepted(&text), "{text}");
}

#[test]
fn mlir_refuses_a_use_before_its_definition() {
    let program = |first, second| format!("func.func @f() {{\n{first}\n{second}\nreturn\n}}");
    let defines = r#"%x = "tf.A"() : () -> i32"#;
    let uses = r#""tf.B"(%x) : (i32) -> ()"#;
    assert!(is_accepted(&program(defines, uses)));
    assert!(!is_accepted(&program(uses, defines)));
}

#[test]
fn tensorflow_at_each_stage() {
    let mut ir = load(MODEL);
    check(&ir, "tf_executor");
    check(&ir, "tf_saved_model");
    let frontends = Frontends::built_in().used_by(&ir);
    pipelines::to_runnable(&frontends).run(&mut ir).unwrap();
    check(&ir, "tf");
    pipelines::to_stablehlo(&frontends).run(&mut ir).unwrap();
    check(&ir, "stablehlo");
}

#[test]
fn control_flow() {
    let mut ir = text::parse(&tensorkiln::registry(), "loop.mlir", LOOP).unwrap();
    check(&ir, "stablehlo");
    pipelines::to_tflite(&Frontends::built_in().used_by(&ir), &Default::default())
        .run(&mut ir)
        .unwrap();
    check(&ir, "tfl");
}

#[test]
fn quantized_types() {
    let folder = tempfile::tempdir().unwrap();
    let mut options = Options::default();
    let statistics = folder.path().join("ranges.json");
    std::fs::write(&statistics, r#"{"tensors": [{"pattern": "", "min": -1, "max": 3}]}"#).unwrap();
    options.quantization.mode = Some(Mode::Int8);
    options.quantization.statistics = Some(statistics);
    tensorkiln::convert(MODEL, folder.path().join("model.tflite"), &options).unwrap();
    check(&load(folder.path().join("model.tflite")), "tfl");
}
