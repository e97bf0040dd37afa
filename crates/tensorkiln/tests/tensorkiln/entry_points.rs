//! The names of entry points, under the conventions that dialects declare.

use tensorkiln::registry;
use tensorkiln_ir::bytecode::{self, Encoded};
use tensorkiln_ir::dialects::func::{EntryPoint, Func, Port};
use tensorkiln_ir::{At, Ir, Registry, ValueMap, text};

const UNNAMED: &str = "func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }";

const STORED: &str = r#"func.func @main(%x: tensor<f32> {tf_saved_model.index_path = ["image"]})
    -> (tensor<f32> {tf_saved_model.index_path = ["score"]}) attributes {
    tf.entry_function = {control_outputs = "", inputs = "image:0", outputs = "score:0"},
    tf_saved_model.exported_names = ["classify"]
} { return %x : tensor<f32> }"#;

fn names(signature: &str) -> EntryPoint {
    let port = |name: &str| vec![Port { name: name.to_owned(), tensor: format!("{name}:0") }];
    EntryPoint {
        signature: Some(signature.to_owned()),
        inputs: port("image"),
        outputs: port("score"),
    }
}

fn names_in(ir: &Ir) -> EntryPoint {
    EntryPoint::of(ir, Func::all_public(ir)[0])
}

fn attach(signature: &str, ir: &mut Ir) {
    let main = Func::all_public(ir)[0];
    names(signature).attach(ir, main);
}

/// `ir` as `registry` reads it from text, and from bytecode.
fn read_back(ir: &Ir, registry: &Registry) -> [Ir; 2] {
    let mut bytes = Vec::new();
    Encoded::of(ir, "test").unwrap().write(&mut bytes).unwrap();
    [text::parse(registry, "-", &ir.to_string()), bytecode::read(registry, bytes.into())]
        .map(Result::unwrap)
}

#[test]
fn tf_and_tfl_each_read_and_write_the_attributes_of_tensorflow() {
    for dialect in ["tf", "tfl"] {
        let alone = Registry::new().with_dialect(registry().dialect(dialect).unwrap());
        let stored = text::parse(&alone, "-", STORED).unwrap();
        for read in read_back(&stored, &alone) {
            assert_eq!(names_in(&read), names("classify"), "{dialect}");
        }
        let mut named = text::parse(&alone, "-", UNNAMED).unwrap();
        attach("classify", &mut named);
        assert_eq!(named.to_string(), stored.to_string(), "{dialect}");
    }
}

#[test]
fn a_program_built_from_nothing_keeps_its_names_under_every_dialect() {
    let source = text::parse(&Registry::new(), "-", UNNAMED).unwrap();
    let mut ir = Ir::new();
    let end = At::End(ir.root_body());
    ir.import(&source, Func::all_public(&source)[0], end, &mut ValueMap::default());
    attach("classify", &mut ir);
    assert!(!ir.to_string().contains("tf"), "{ir}");
    for mut read in read_back(&ir, &registry()) {
        assert_eq!(names_in(&read), names("classify"));
        attach("renamed", &mut read);
        assert_eq!(names_in(&read), names("renamed"));
    }
}

#[test]
fn only_stablehlo_reads_the_names_that_jax_gives_results() {
    let source = r#"func.func @main(%x: tensor<f32> loc("image"))
        -> (tensor<f32> {jax.result_info = "result['boxes'][0]"}) { return %x : tensor<f32> }"#;
    let with_stablehlo = tensorkiln_stablehlo::register(Registry::new());
    for (registry, output) in [(with_stablehlo, "boxes.0"), (Registry::new(), "output_0")] {
        let entry = names_in(&text::parse(&registry, "-", source).unwrap());
        assert_eq!([&entry.inputs[0].name, &entry.outputs[0].name], ["image", output]);
    }
}
