//! What is written gives nothing away about the machine.

use std::fs;

use crate::tensorkiln;

#[test]
fn no_output_holds_an_absolute_path() {
    let folder = tempfile::Builder::new().prefix("private").tempdir().unwrap();
    let model = folder.path().join("model.mlir");
    let source = r#"func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
        %0 = stablehlo.tanh %x : tensor<2xf32>
        %1 = stablehlo.sine %0 : tensor<2xf32> loc("sin"("/home/private/unix.py":1:2))
        %2 = stablehlo.cosine %1 : tensor<2xf32>
            loc(callsite("C:\\private\\windows.py":3:4 at fused["layers/relative.py":5:6]))
        return %2 : tensor<2xf32>
    }"#;
    fs::write(&model, source).unwrap();
    for (verb, output, flags) in [
        ("convert", "out.mlir", &["--to", "stablehlo"][..]),
        ("convert", "out.mlirbc", &["--to", "stablehlo"]),
        ("opt", "debug.mlir", &["--mlir-print-debuginfo"]),
        ("opt", "debug.mlirbc", &["--emit-bytecode"]),
    ] {
        let arguments = [&[verb, model.to_str().unwrap(), "-o", output], flags].concat();
        tensorkiln(folder.path(), &arguments, "").succeeds();
        let bytes = fs::read(folder.path().join(output)).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        assert!(!text.contains("private"), "{output}: {text}");
        for kept in ["model.mlir", "unix.py", "windows.py", "layers/relative.py"] {
            assert!(text.contains(kept), "{output} lacks {kept}: {text}");
        }
    }
}

#[test]
#[cfg(all(target_os = "linux", target_endian = "little"))]
fn the_command_is_position_independent() {
    use std::io::Read;
    const ET_DYN: [u8; 2] = [3, 0];
    let mut header = [0; 18];
    fs::File::open(env!("CARGO_BIN_EXE_tensorkiln")).unwrap().read_exact(&mut header).unwrap();
    assert_eq!(header[16..], ET_DYN);
}
