use crate::{EXAMPLE, Outcome, tensorkiln};

fn opt(flags: &[&str], input: &str) -> Outcome {
    tensorkiln(".".as_ref(), &[&["opt"], flags].concat(), input)
}

const DEAD_CONSTANT: &str = "func.func @f() { %0 = arith.constant 1 : i32 return }";

#[test]
fn pass_flags_run_in_order_with_one_dash_or_two() {
    let outcome = opt(
        &[
            "-cse",
            "--canonicalize",
            "-tf-shape-inference=max-iterations=3",
            "--cse",
            "-mlir-timing",
            "-",
        ],
        DEAD_CONSTANT,
    );
    let timed: Vec<_> =
        outcome.errors.lines().filter_map(|line| line.split_whitespace().last()).collect();
    assert_eq!(timed, ["cse", "canonicalize", "tf-shape-inference", "cse"]);
    assert_eq!(outcome.succeeds(), "module {\n  func.func @f() {\n    return\n  }\n}\n");
}

#[test]
fn a_pipeline_can_be_watched() {
    let flags = [
        "--pass-pipeline=builtin.module(func.func(cse, canonicalize))",
        "--mlir-print-ir-after-all",
        "--verify-each=false",
    ];
    let outcome = opt(&flags, DEAD_CONSTANT);
    assert_eq!(
        (
            outcome.errors.matches("IR Dump After").count(),
            outcome.errors.matches("arith.constant").count()
        ),
        (2, 1)
    );
}

#[test]
fn bad_usage_is_told_from_bad_input() {
    opt(&[EXAMPLE, "--split-input-file"], "").fails(2, "need MLIR text");
    opt(&[EXAMPLE, "--verify-diagnostics"], "").fails(2, "need MLIR text");
    opt(&["--pass-pipeline=nothing"], "").fails(2, "no pass 'nothing'");
    opt(&["--tf-shape-inference=max-iterations=many"], "").fails(2, "takes an integer");
    opt(&["--pass-pipeline=cse", "--cse"], "").fails(2, "cannot be used with");
    opt(&[], "\n \"a.b\"() : () -> ()")
        .fails(1, "<stdin>:2:2: op 'a.b' belongs to the unregistered dialect");
    assert!(
        opt(&["--allow-unregistered-dialect"], "\"a.b\"() : () -> ()").succeeds().contains("a.b")
    );
}

#[test]
fn a_model_prints_as_ir() {
    let text =
        opt(&[EXAMPLE, "--mlir-elide-elementsattrs-if-larger", "8", "--mlir-print-op-generic"], "")
            .succeeds();
    assert!(
        text.contains("\"tf_executor.island\"")
            && text.contains("dense_resource<__elided__> : tensor<3x3x1x8xf32>")
    );
}

#[test]
fn announced_errors_must_happen_and_no_others() {
    let source = format!(
        "{DEAD_CONSTANT}\n// -----\n// expected-error @+1 {{{{no terminator}}}}\nfunc.func @f(%x: i1) {{}}\n"
    );
    let flags = ["--split-input-file", "--verify-diagnostics"];
    assert!(opt(&flags, &source).succeeds().ends_with("}\n// -----\n"));
    opt(&flags[..1], &source)
        .fails(1, "<stdin>:4:1: 'func.func' op has a block with no terminator");
    opt(&flags, &source.replace("@+1", "@below")).succeeds();
    opt(&flags, &source.replace("@+1", "@-1")).fails(1, "unexpected: <stdin>:4:1");
    opt(&flags, &source.replace("{}", "{ return }"))
        .fails(1, "<stdin>:3: the expected error \"no terminator\" was not produced");
}

#[test]
fn an_error_shows_its_line() {
    let expected =
        "<stdin>:2:17: expected a type, found 'é'\n     %0 = \"é\"() : (é\n                   ^\n";
    let source = "module {\n\t%0 = \"é\"() : (é\n}";
    opt(&["--allow-unregistered-dialect"], source).fails(1, expected);
}

#[test]
fn pipelines_nest_and_may_be_empty() {
    let nested = format!("module {{ {DEAD_CONSTANT} module {{ {DEAD_CONSTANT} }} }}");
    for (pipeline, constants_left) in [
        ("builtin.module()", 2),
        ("builtin.module(func.func())", 2),
        ("builtin.module(func.func(canonicalize))", 1),
        ("builtin.module( builtin.module( func.func( canonicalize{} ) ) )", 1),
        ("any(any(canonicalize))", 0),
    ] {
        let printed = opt(&["--pass-pipeline", pipeline], &nested).succeeds();
        assert_eq!(printed.matches("arith.constant").count(), constants_left, "{pipeline}");
    }
}

#[test]
fn passes_are_listed_apart_from_the_help() {
    let list = opt(&["--list-passes"], "").succeeds();
    let help = opt(&["--help"], "").succeeds();
    assert!(list.contains("--tf-shape-inference (on builtin.module)\n"), "{list}");
    assert!(list.contains("max-iterations=N: "), "{list}");
    assert!(help.contains("--list-passes") && !help.contains("tf-shape-inference"), "{help}");
}

#[test]
fn a_graph_def_is_written_whole_and_never_over_its_source() {
    let folder = tempfile::tempdir().unwrap();
    let emit = |arguments: &[&str]| {
        tensorkiln(folder.path(), &[&["opt", "--emit-graphdef", "-o"], arguments].concat(), "")
    };
    emit(&["lite.pb", EXAMPLE, "--tf-to-tfl-pipeline"]).fails(1, "only tf ops");
    assert!(!folder.path().join("lite.pb").exists());

    emit(&["frozen.pb", EXAMPLE]).succeeds();
    let text = tensorkiln(folder.path(), &["opt", "frozen.pb"], "").succeeds();
    assert!(text.contains("tf.Conv2D") && !text.contains("tf.ReadVariableOp"), "{text}");

    std::fs::write(folder.path().join("frozen.mlir"), text).unwrap();
    emit(&["frozen.mlir", "frozen.mlir"]).fails(1, "this is the input");
}

#[test]
fn statistics_reach_their_pass_by_a_flag() {
    let source = r#"func.func @f(%x: tensor<f32>) -> tensor<f32> {
        %0 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32> loc("it")
        return %0 : tensor<f32>
    }"#;
    let stats = "--quant-test-stats=entries { name: 'it' params { min_max { min: -3 max: 5 } } }";
    for pass in ["--quant-import-stats", "--pass-pipeline=func.func(quant-import-stats)"] {
        let printed = opt(&[pass, stats], source).succeeds();
        assert!(printed.contains("dense<[-3.000000e+00, 5.000000e+00]>"), "{printed}");
    }
}

#[test]
#[cfg(unix)]
fn deep_nesting_needs_no_large_main_stack() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("deep.mlir");
    std::fs::write(&file, "\"a.b\"() ({\n".repeat(120) + &"}) : () -> ()\n".repeat(120)).unwrap();
    let script = r#"ulimit -s 256 && exec "$0" opt --allow-unregistered-dialect "$1""#;
    let mut shell = std::process::Command::new("sh");
    let done =
        shell.args(["-c", script, env!("CARGO_BIN_EXE_tensorkiln")]).arg(file).output().unwrap();
    assert!(done.status.success(), "{done:?}");
}
