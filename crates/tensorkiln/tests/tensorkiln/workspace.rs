use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

/// Each crate with all of ours that it may depend on, as `docs/architecture.md` lays them out.
const ARROWS: [(&str, &[&str]); 17] = [
    ("tensor", &[]),
    ("ir-derive", &[]),
    ("ir", &["tensor", "ir-derive"]),
    ("tf-dialect", &["ir"]),
    ("stablehlo", &["ir"]),
    ("tfl", &["ir"]),
    ("native", &["ir"]),
    ("quantize", &["ir"]),
    ("tool", &["ir"]),
    ("python", &[]),
    ("tf-executor", &["ir", "tf-dialect"]),
    ("tf-device", &["ir", "tf-dialect"]),
    ("tf-import", &["ir", "tf-dialect", "tf-executor"]),
    ("tflite-file", &["ir", "tfl"]),
    ("passes", &["ir", "quantize", "stablehlo", "tf-dialect", "tf-executor", "tfl"]),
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
            "ir",
            "native",
            "passes",
            "quantize",
            "stablehlo",
            "tf-import",
            "tf-opt",
            "tfl",
            "tflite-file",
            "tool",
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

#[test]
fn tfl_alone_needs_no_other_dialect_no_protobuf_and_no_llvm() {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--frozen", "--package=tensorkiln-tfl", "--edges=no-dev", "--prefix=none"])
        .output()
        .unwrap();
    let listing = String::from_utf8(tree.stdout).unwrap();
    let names = BTreeSet::from_iter(listing.lines().filter_map(|line| line.split(' ').next()));
    let ours = Vec::from_iter(names.iter().filter_map(|name| name.strip_prefix("tensorkiln-")));
    assert_eq!(ours, ["ir", "ir-derive", "tensor", "tfl"]);
    for heavy in ["prost", "proto", "llvm", "mlir"] {
        assert!(names.iter().all(|name| !name.contains(heavy)), "{listing}");
    }
}
