//! Times each stage of a conversion, on a chain of 1,000 dense layers.

use std::fmt::Write as _;
use std::{fs, io};

use divan::Bencher;
use divan::counter::BytesCount;
use tensorkiln::ir::pass::Pipeline;
use tensorkiln::ir::{Ir, text, transforms};
use tensorkiln::{Compiler, registry, write_graph_def};
use tensorkiln_passes::to_tfl;
use tensorkiln_tflite_file::Layout;

const LAYERS: usize = 1000;

// As in the command.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    divan::main();
}

fn source() -> String {
    let mut text = String::from(
        "!x = tensor<1x32xf32>\n!w = tensor<32x32xf32>\n!b = tensor<32xf32>\n\
         func.func @main(%x0: !x) -> !x {\n",
    );
    for at in 0..LAYERS {
        let weights = format!("{at:06x}3c").repeat(32 * 32 - 1);
        let next = at + 1;
        writeln!(
            text,
            r#"%w{at} = "tf.Const"() {{value = dense<"0x00000000{weights}"> : !w}} : () -> !w
            %b{at} = "tf.Const"() {{value = dense<{at}.5> : !b}} : () -> !b
            %m{at} = "tf.MatMul"(%x{at}, %w{at}) : (!x, !w) -> !x
            %s{at} = "tf.BiasAdd"(%m{at}, %b{at}) : (!x, !b) -> !x
            %x{next} = "tf.Relu"(%s{at}) : (!x) -> !x"#
        )
        .unwrap();
    }
    text + &format!("return %x{LAYERS} : !x }}")
}

fn parsed() -> Ir {
    text::parse(&registry(), "chain", &source()).unwrap()
}

#[divan::bench]
fn parse_text(bencher: Bencher) {
    let registry = registry();
    let source = source();
    bencher
        .counter(BytesCount::of_str(&source))
        .bench_local(|| text::parse(&registry, "chain", &source).unwrap());
}

#[divan::bench]
fn import_graph_def(bencher: Bencher) {
    let compiler = Compiler::new();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("chain.pb");
    fs::write(&path, write_graph_def(parsed()).unwrap()).unwrap();
    bencher.bench_local(|| compiler.load(&path, &Default::default()).unwrap());
}

/// No rule applies, so this is the cost of the driver itself.
#[divan::bench]
fn drive_rewrites(bencher: Bencher) {
    run(bencher, Pipeline::of(&[&transforms::CANONICALIZE]));
}

#[divan::bench]
fn convert_to_tfl(bencher: Bencher) {
    run(bencher, Pipeline::of(&[&to_tfl::PIPELINE]));
}

fn run(bencher: Bencher, pipeline: Pipeline) {
    let ir = parsed();
    bencher.with_inputs(|| ir.clone()).bench_local_refs(|ir| pipeline.run(ir).unwrap());
}

#[divan::bench]
fn export_tflite(bencher: Bencher) {
    let mut ir = parsed();
    Pipeline::of(&[&to_tfl::PIPELINE]).run(&mut ir).unwrap();
    bencher.bench_local(|| Layout::of(&ir).unwrap().write(&mut io::sink()).unwrap());
}
