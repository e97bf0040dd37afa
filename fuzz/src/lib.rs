//! What the targets do with an input. Any error is a good outcome; a panic, a hang or a huge
//! allocation is a finding.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fs, io};

use tempfile::TempDir;
use tensorkiln::frontend::Source;
use tensorkiln::ir::Ir;
use tensorkiln::ir::dialects::func::Func;
use tensorkiln::ir::tensor::{DType, Tensor};
use tensorkiln::ir::text::{self, PrintOptions};
use tensorkiln::{Compiler, Format, Input, Options, Selection, StablehloVersion};
use tensorkiln_passes::frontends::Frontends;
use tensorkiln_passes::pipelines;
use tensorkiln_passes::quantize_tfl::LiteRt;
use tensorkiln_quantize::{Quantizer, Recipe, Sample, Statistics};
use tensorkiln_stablehlo::vhlo;
use tensorkiln_tflite_file::Layout;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/tiny_convnet");
const EXAMPLE_FILES: [&str; 3] =
    ["saved_model.pb", "variables/variables.index", "variables/variables.data-00000-of-00001"];
/// A few bytes can ask for a file of gigabytes, and writing that is no hang.
const MAX_WRITTEN: u64 = 1 << 20;

static COMPILER: LazyLock<Compiler> = LazyLock::new(Compiler::new);

/// It starts as a copy of the example model.
static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("variables")).unwrap();
    for name in EXAMPLE_FILES {
        fs::copy(Path::new(EXAMPLE).join(name), folder.path().join(name)).unwrap();
    }
    folder
});

static FLOAT_EXAMPLE: LazyLock<Ir> = LazyLock::new(|| {
    let mut ir = COMPILER.load(EXAMPLE, &Selection::default()).unwrap();
    pipelines::to_tflite(&Frontends::built_in().used_by(&ir), &Default::default())
        .run(&mut ir)
        .unwrap();
    ir
});

/// Writes a file for a reader that maps one.
pub fn write(name: &str, bytes: &[u8]) -> PathBuf {
    let path = FOLDER.path().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

/// The example model, with `bytes` in place of its file `name`.
pub fn example_with(name: &str, bytes: &[u8]) -> PathBuf {
    write(name, bytes);
    FOLDER.path().to_owned()
}

/// A file called `name` that is only in memory.
pub fn in_memory(name: &str, bytes: &[u8]) -> Source {
    Source::in_memory(name.as_ref(), bytes.to_vec().into())
}

/// An archive whose JSON files are the lines of `bytes`. Within an archive, their checksums would stop any mutation.
pub fn pt2_with(bytes: &[u8]) -> Vec<u8> {
    const FILES: [&str; 3] = [
        "models/model.json",
        "data/weights/model_weights_config.json",
        "data/constants/model_constants_config.json",
    ];
    let mut archive = ZipWriter::new(io::Cursor::new(Vec::new()));
    let mut add = |name: &str, content: &[u8]| {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(name, options).and_then(|()| Ok(archive.write_all(content)?)).unwrap();
    };
    add("archive_format", b"pt2");
    FILES.iter().zip(bytes.split(|&byte| byte == b'\n')).for_each(|(name, json)| add(name, json));
    let storage = [0, 0, 0x80, 0x3f].repeat(1024);
    for number in 0..8 {
        add(&format!("data/weights/weight_{number}"), &storage);
        add(&format!("data/constants/tensor_{number}"), &storage);
    }
    archive.finish().unwrap().into_inner()
}

/// A Hugging Face folder. The first lines of `bytes` are its configs, and the rest is its safetensors file.
pub fn hf_folder_with(bytes: &[u8]) -> PathBuf {
    const FILES: [&str; 4] =
        ["config.json", "generation_config.json", "tokenizer_config.json", "model.safetensors"];
    const TOKENIZER: &str = r#"{"version": "1.0", "added_tokens": [], "model":
        {"type": "BPE", "vocab": {"a": 0, "<s>": 1, "</s>": 2, "<|end|>": 3}, "merges": []}}"#;
    let folder = FOLDER.path().join("decoder");
    fs::create_dir_all(&folder).unwrap();
    write("decoder/tokenizer.json", TOKENIZER.as_bytes());
    let mut parts = bytes.splitn(FILES.len(), |&byte| byte == b'\n');
    for name in FILES {
        write(&format!("decoder/{name}"), parts.next().unwrap_or_default());
    }
    folder
}

/// Converts the language model in `folder` to a bundle.
pub fn bundle(folder: PathBuf) {
    let mut options = Options::default();
    options.format = Format::Litertlm;
    options.decoding.prefill_lengths = vec![2];
    let _ = COMPILER.convert_to_bytes(folder, &options).map_err(|error| error.to_string());
}

/// Reads, verifies and prints `model`, and converts it to both formats.
pub fn convert(model: impl Into<Input>) {
    let ir = match COMPILER.load(model, &Selection::default()) {
        Ok(ir) => ir,
        Err(error) => return drop(error.to_string()),
    };
    let mut brief = PrintOptions::default();
    brief.locations = true;
    brief.elide_above = Some(256);
    text::print(&ir, ir.root(), &brief);
    write_tflite(&ir);
    let frontends = Frontends::built_in().used_by(&ir);
    let mut tfl = ir.clone();
    let mut stablehlo = ir;
    if pipelines::to_tflite(&frontends, &Default::default()).run(&mut tfl).is_ok() {
        write_tflite(&tfl);
    }
    if pipelines::to_stablehlo(&frontends).run(&mut stablehlo).is_ok()
        && let Ok(artifact) = vhlo::encode(&stablehlo, StablehloVersion::NEWEST)
        && artifact.size() <= MAX_WRITTEN
    {
        artifact.write(&mut io::sink()).unwrap();
    }
}

/// Quantizes the example model, with one sample for what `statistics` lack.
pub fn quantize_example(recipe: Recipe, statistics: Statistics) {
    let ir = &*FLOAT_EXAMPLE;
    let pixels = Vec::from_iter((0..28 * 28).map(|at| (at as f32).sin()));
    let samples = [Sample {
        function: ir.symbol(Func::all_public(ir)[0]).unwrap(),
        inputs: vec![Tensor::from_values(DType::F32, &[1, 28, 28, 1], pixels).unwrap()],
    }];
    let mut quantizer = Quantizer::new(&LiteRt);
    quantizer.io_types = recipe.io_types();
    quantizer.recipe = Some(recipe);
    quantizer.statistics = statistics;
    quantizer.samples = &samples;
    if let Ok(quantized) = quantizer.run(ir) {
        write_tflite(&quantized.ir);
    }
}

fn write_tflite(ir: &Ir) {
    if let Ok(layout) = Layout::of(ir)
        && layout.size() <= MAX_WRITTEN
    {
        layout.write(&mut io::sink()).unwrap();
    }
}
