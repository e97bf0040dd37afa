use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

/// Each crate with all of ours that it may depend on, as `docs/architecture.md` lays them out.
const ARROWS: [(&str, &[&str]); 24] = [
    ("tensor", &[]),
    ("ir-derive", &[]),
    ("ir", &["tensor", "ir-derive"]),
    ("tf-dialect", &["ir"]),
    ("stablehlo", &["ir"]),
    ("tfl", &["ir"]),
    ("nn", &["ir"]),
    ("native", &["ir"]),
    ("quantize", &["ir"]),
    ("tool", &["ir"]),
    ("python", &[]),
    ("aten", &["ir", "nn"]),
    ("torch-import", &["aten", "ir", "nn"]),
    ("hf-import", &["ir", "nn"]),
    ("onnx", &["ir", "nn"]),
    ("onnx-import", &["ir", "nn", "onnx"]),
    ("tf-executor", &["ir", "tf-dialect"]),
    ("tf-device", &["ir", "tf-dialect"]),
    ("tf-import", &["ir", "tf-dialect", "tf-executor"]),
    ("tflite-file", &["ir", "tfl"]),
    ("litertlm-file", &["ir", "tflite-file"]),
    (
        "passes",
        &["aten", "ir", "nn", "onnx", "quantize", "stablehlo", "tf-dialect", "tf-executor", "tfl"],
    ),
    (
        "tf-opt",
        &[
            "ir",
            "passes",
            "quantize",
            "stablehlo",
            "tf-device",
            "tf-dialect",
            "tf-executor",
            "tf-import",
            "tfl",
        ],
    ),
    (
        "tensorkiln",
        &[
            "aten",
            "hf-import",
            "ir",
            "litertlm-file",
            "native",
            "nn",
            "onnx",
            "onnx-import",
            "passes",
            "quantize",
            "stablehlo",
            "tf-import",
            "tf-opt",
            "tfl",
            "tflite-file",
            "tool",
            "torch-import",
        ],
    ),
];

#[test]
fn dependencies_point_one_way() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    assert_eq!(fs::read_dir(&crates).unwrap().count(), ARROWS.len(), "list every crate");
    for (folder, allowed) in ARROWS {
        let manifest = fs::read_to_string(crates.join(folder).join("Cargo.toml")).unwrap();
        let ours = manifest
            .lines()
            .take_while(|&line| line != "[dev-dependencies]")
            .filter_map(|line| line.strip_prefix("tensorkiln-")?.split(['.', ' ']).next());
        for dependency in ours {
            assert!(allowed.contains(&dependency), "{folder} must not depend on {dependency}");
        }
    }
}

/// The packages that a build of `package` with `flags` needs.
fn needed_by(package: &str, flags: &[&str]) -> BTreeSet<String> {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--frozen", "--edges=no-dev", "--prefix=none", "--package", package])
        .args(flags)
        .output()
        .unwrap();
    assert!(tree.status.success(), "{tree:?}");
    let listing = String::from_utf8(tree.stdout).unwrap();
    listing.lines().filter_map(|line| Some(line.split(' ').next()?.to_owned())).collect()
}

fn assert_lacks(names: &BTreeSet<String>, heavy: &[&str]) {
    assert!(!names.iter().any(|name| heavy.iter().any(|part| name.contains(part))), "{names:?}");
}

#[test]
fn tfl_alone_needs_no_other_dialect_no_protobuf_and_no_llvm() {
    let names = needed_by("tensorkiln-tfl", &[]);
    let ours = Vec::from_iter(names.iter().filter_map(|name| name.strip_prefix("tensorkiln-")));
    assert_eq!(ours, ["ir", "ir-derive", "tensor", "tfl"]);
    assert_lacks(&names, &["prost", "proto", "llvm", "mlir"]);
}

#[test]
fn the_library_builds_no_argument_parser_no_allocator_and_only_its_front_ends() {
    let with = |feature| needed_by("tensorkiln", &["--no-default-features", "--features", feature]);
    assert_lacks(&with("frontends"), &["clap", "mimalloc", "tf-opt", "tf-device"]);
    assert_lacks(&with("stablehlo"), &["prost", "tensorkiln-tf-"]);
    assert_lacks(&with("tflite"), &["prost", "tensorkiln-tf-", "stablehlo", "aten"]);
    assert_lacks(&with("pytorch"), &["prost", "tensorkiln-tf-", "stablehlo", "onnx"]);
    assert_lacks(&with("onnx"), &["tensorkiln-tf-", "stablehlo", "aten", "tokenizers"]);
    assert_lacks(&with("language"), &["tensorkiln-tf-", "stablehlo", "aten", "onnx"]);
}
