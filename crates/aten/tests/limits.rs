//! An op that a few bytes describe, but that would take any amount of work, is refused.

use tensorkiln_ir::{Ir, OpId, Registry, text};

/// A program with one `op`, which takes the first `operands` of an `%x` of `sizes` and a vector of the `wanted` size.
fn program(op: &str, operands: usize, attributes: &str, sizes: &str, wanted: usize) -> (Ir, OpId) {
    let names = ["%x", "%sizes"][..operands].join(", ");
    let types = [format!("tensor<{sizes}xf32>"), "tensor<1xi64>".to_owned()];
    let source = format!(
        r#"func.func @main(%x: {}) {{
            %sizes = arith.constant dense<[{wanted}]> : tensor<1xi64>
            %y = "aten.{op}"({names}) {{{attributes}}} : ({}) -> tensor<*xf32>
            return
        }}"#,
        types[0],
        types[..operands].join(", ")
    );
    let registry = Registry::new().with_dialect(&tensorkiln_aten::DIALECT);
    let ir = text::parse(&registry, "limits.mlir", &source).unwrap();
    let is_aten = |&op: &_| ir.def(op).is_in(&tensorkiln_aten::DIALECT);
    let op = ir.walk(ir.root()).into_iter().find(is_aten).unwrap();
    (ir, op)
}

/// The type of the result, or else the error.
fn infer((ir, op): (Ir, OpId)) -> Result<String, String> {
    ir.infer_types(op).map(|types| types[0].to_string()).map_err(|error| error.to_string())
}

#[test]
fn a_cubic_resize_has_a_limit_that_a_linear_one_lacks() {
    let resize = |mode: &str, size| {
        infer(program("upsample", 2, &format!("mode = {mode:?}"), "1x1x4", size))
    };
    assert_eq!(resize("cubic", 1 << 20).unwrap(), "tensor<1x1x1048576xf32>");
    assert!(resize("cubic", (1 << 20) + 1).unwrap_err().contains("4 taps for 1048577 positions"));
    assert_eq!(resize("linear", (1 << 20) + 1).unwrap(), "tensor<1x1x1048577xf32>");
}

#[test]
fn the_matrix_of_a_resampling_has_a_limit() {
    let ops = [
        ("upsample", r#"mode = "linear", antialias = true"#),
        ("adaptive_avg_pool", "spatial = 1"),
    ];
    for (op, attributes) in ops {
        let resample = |size| infer(program(op, 2, attributes, "1x1x16384", size));
        assert_eq!(resample(4095).unwrap(), "tensor<1x1x4095xf32>");
        assert!(resample(4097).unwrap_err().contains("resampling 16384 positions to 4097"));

        // Lowering spares no work, so the limit must come before the first step on the matrix.
        let (ir, op) = program(op, 2, attributes, "1x1x1048576", 1_048_575);
        let error = ir.evaluate_fully(op, |operand| ir.term(operand)).err().unwrap();
        assert!(error.to_string().contains("resampling 1048576 positions"));
    }
}

#[test]
fn combinations_are_limited_by_their_length_too() {
    let choose = |attributes, count| infer(program("combinations", 1, attributes, count, 0));
    assert_eq!(choose("r = 62", "64").unwrap(), "tensor<2016x62xf32>");
    let error = choose("r = 64, with_replacement = true", "64").unwrap_err();
    assert!(error.contains("too many combinations"));
}

#[test]
fn the_longest_window_is_an_error() {
    let attributes = format!("dimension = 0, size = {}, step = 1", i64::MAX);
    assert!(
        infer(program("unfold", 1, &attributes, "4", 0))
            .unwrap_err()
            .contains("a window cannot have")
    );
}
