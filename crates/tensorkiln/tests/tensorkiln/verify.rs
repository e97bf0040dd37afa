use std::fs;

use ::tensorkiln::ir::pass::{Anchor, Pass};
use ::tensorkiln::ir::rewrite::{Rewrite, Rewriter};
use ::tensorkiln::ir::tensor::{DType, Tensor};
use ::tensorkiln::ir::{Use, rules};
use ::tensorkiln::{Error, Mismatch, Mode, Options, Verification, convert, write_npz};
use tensorkiln_tfl as tfl;

use crate::{EXAMPLE, Outcome, tensorkiln, write_images};

macro_rules! pass_of {
    ($rule:ident) => {{
        static PASS: Pass = Pass::new("my-pass", Anchor::Function, "", |ir, function, context| {
            context.convert(ir, function, rules![$rule])
        });
        &PASS
    }};
}

fn drop_hard_swish(rw: &mut Rewriter, _: tfl::HardSwish) -> Rewrite {
    let input = rw.operands(rw.root())[0];
    rw.replace(input)
}

/// Converts `model`, a path or MLIR, with `pass`. It must fail, and leave an earlier output alone.
fn mismatch(model: &str, pass: &'static Pass, change: impl Fn(&mut Options)) -> Mismatch {
    let folder = tempfile::tempdir().unwrap();
    let text = folder.path().join("model.mlir");
    let output = folder.path().join("model.tflite");
    fs::write(&text, model).unwrap();
    let input = if model == EXAMPLE { EXAMPLE.as_ref() } else { text.as_path() };
    let mut options = Options::default();
    change(&mut options);
    options.verify = Some(Verification::Random);
    assert!(convert(input, &output, &options).unwrap().verified.is_some());
    let earlier = fs::read(&output).unwrap();

    options.passes.push(pass);
    let error = convert(input, &output, &options).unwrap_err();
    assert_eq!(
        (fs::read(&output).unwrap(), fs::read_dir(folder.path()).unwrap().count()),
        (earlier, 2)
    );
    match error {
        Error::Mismatch { mismatch, .. } => *mismatch,
        other => panic!("{other}"),
    }
}

/// Converts `source` with `--verify`, and checks that there is a file just if that succeeds.
fn verify(source: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("model.mlir"), source).unwrap();
    let arguments = ["convert", "model.mlir", "-o", "out", "--verify", "--allow-custom-ops"];
    let outcome = tensorkiln(folder.path(), &arguments, "");
    assert_eq!(folder.path().join("out").exists(), outcome.status == 0);
    outcome
}

#[test]
fn a_wrong_rule_is_named_with_its_pass_and_node() {
    let text = mismatch(EXAMPLE, pass_of!(drop_hard_swish), |_| {}).to_string();
    for part in [
        "output \"scores\", in call 1: ",
        "cause: the rule 'drop_hard_swish' of the pass 'my-pass'",
        "the result of 'tfl.hard_swish' at node \"functional/depthwise_conv2d/mul\": ",
        "of the scale",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_wrong_rule_does_not_hide_in_the_noise_of_quantizing() {
    let quantize = |options: &mut Options| options.quantization.mode = Some(Mode::DynamicInt8);
    let found = mismatch(EXAMPLE, pass_of!(drop_hard_swish), quantize);
    assert_eq!(found.culprit.unwrap().rule, Some("drop_hard_swish"));
}

#[test]
fn a_wrong_rule_is_found_when_the_interface_changes_too() {
    let found = mismatch(EXAMPLE, pass_of!(drop_hard_swish), |options| {
        options.channels_last = vec!["image".to_owned()];
        options.deployment.targets = vec![::tensorkiln::Target::Micro];
    });
    assert_eq!(found.culprit.unwrap().rule, Some("drop_hard_swish"));
}

#[test]
fn of_many_rewrites_by_one_rule_the_wrong_one_is_named() {
    fn drop_abs(rw: &mut Rewriter, _: tfl::Abs) -> Rewrite {
        let input = rw.operands(rw.root())[0];
        rw.replace(input)
    }
    let source = r#"func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
        %0 = stablehlo.exponential %x : tensor<?xf32>
        %1 = stablehlo.abs %0 : tensor<?xf32> loc("right")
        %2 = stablehlo.log %1 : tensor<?xf32>
        %3 = stablehlo.abs %2 : tensor<?xf32> loc("wrong")
        %4 = stablehlo.exponential %3 : tensor<?xf32>
        %5 = stablehlo.abs %4 : tensor<?xf32> loc("right again")
        return %5 : tensor<?xf32>
    }"#;
    let culprit = mismatch(source, pass_of!(drop_abs), |_| {}).culprit.unwrap();
    assert_eq!((culprit.rule, culprit.op.unwrap().1.name()), (Some("drop_abs"), Some("wrong")));
}

#[test]
fn a_pass_without_rules_is_named_with_the_first_wrong_tensor() {
    static SWAP: Pass = Pass::new("swap", Anchor::Function, "", |ir, function, _| {
        for op in
            ir.walk(function).into_iter().filter(|&op| ir.is::<tfl::Sub>(op)).collect::<Vec<_>>()
        {
            let operands = ir.operands(op).to_vec();
            (0..2).for_each(|at| ir.set_operand(Use::new(op, at), operands[1 - at]));
        }
        Ok(())
    });
    let source = r#"func.func @main(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
        %0 = stablehlo.tanh %x : tensor<4xf32>
        %1 = stablehlo.subtract %0, %y : tensor<4xf32> loc("difference")
        %2 = stablehlo.tanh %1 : tensor<4xf32>
        return %2 : tensor<4xf32>
    }"#;
    let culprit = mismatch(source, &SWAP, |_| {}).culprit.unwrap();
    assert_eq!((culprit.pass, culprit.rule), ("swap", None));
    assert_eq!(culprit.op.unwrap().1.name(), Some("difference"));
}

#[test]
fn a_fault_that_shows_only_in_a_later_call_is_found() {
    static FORGET: Pass = Pass::new("forget", Anchor::Function, "", |ir, function, _| {
        let last = ir.body(function).and_then(|body| ir.previous_op(ir.last_op(body)?));
        last.filter(|&op| {
            ir.is::<tfl::AssignVariable>(op) && ir.constant(ir.operands(op)[1]).is_none()
        })
        .into_iter()
        .for_each(|op| ir.erase(op));
        Ok(())
    });
    let source = r#"func.func private @init() {
        %h = "tfl.var_handle"() {shared_name = "last"} : () -> tensor<!tf_type.resource>
        %0 = arith.constant dense<1.0> : tensor<2xf32>
        "tfl.assign_variable"(%h, %0) : (tensor<!tf_type.resource>, tensor<2xf32>) -> ()
        return
    }
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
        "tfl.call_once"() {session_init_function = @init} : () -> ()
        %h = "tfl.var_handle"() {shared_name = "last"} : () -> tensor<!tf_type.resource>
        %0 = "tfl.read_variable"(%h) : (tensor<!tf_type.resource>) -> tensor<2xf32>
        %1 = stablehlo.add %0, %x : tensor<2xf32>
        "tfl.assign_variable"(%h, %x) : (tensor<!tf_type.resource>, tensor<2xf32>) -> ()
        return %1 : tensor<2xf32>
    }"#;
    let found = mismatch(source, &FORGET, |_| {});
    assert!(found.symptom.contains("in call 2"), "{found}");
    assert_eq!(found.culprit.unwrap().pass, "forget");
}

#[test]
fn a_check_that_compares_nothing_does_not_pass() {
    let model = |body: &str| {
        format!(
            "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{\n{body}\nreturn %y : tensor<2xf32> }}"
        )
    };
    let not_a_number = "%0 = stablehlo.exponential %x : tensor<2xf32>
        %1 = stablehlo.negate %0 : tensor<2xf32>
        %y = stablehlo.sqrt %1 : tensor<2xf32>";
    let random = r#"%0 = arith.constant dense<2> : tensor<1xi32>
        %y = "tf.RandomUniform"(%0) : (tensor<1xi32>) -> tensor<2xf32>"#;
    for (body, message) in [
        (not_a_number, "nothing to compare (output \"output_0\": 4 of 4 values are not finite)"),
        (random, "'tf.RandomUniform' op draws random numbers"),
        (r#"%y = "tf.Mine"(%x) : (tensor<2xf32>) -> tensor<2xf32>"#, "'tf.Mine' op has no kernel"),
    ] {
        verify(&model(body)).fails(1, message);
    }
}

#[test]
fn random_inputs_stay_where_the_model_is_defined() {
    let summary = verify(
        r#"func.func @main(%x: tensor<?x3xf32>, %ids: tensor<?xi32>) -> tensor<?x3xf32> {
            %table = arith.constant dense<[[1.0], [2.0], [3.0], [4.0], [5.0], [6.0]]> : tensor<6x1xf32>
            %0 = "tf.Gather"(%table, %ids) : (tensor<6x1xf32>, tensor<?xi32>) -> tensor<?x1xf32>
            %1 = "tf.Log"(%x) : (tensor<?x3xf32>) -> tensor<?x3xf32>
            %2 = "tf.Mul"(%0, %1) : (tensor<?x1xf32>, tensor<?x3xf32>) -> tensor<?x3xf32>
            return %2 : tensor<?x3xf32>
        }"#,
    )
    .succeeds();
    assert!(summary.contains("in 2 calls") && !summary.contains("unchecked"), "{summary}");
}

#[test]
fn a_loop_that_never_ends_is_stopped() {
    verify(
        "func.func @main(%x: tensor<i1>) -> tensor<i1> {
            %0 = stablehlo.while(%a = %x) : tensor<i1> cond {
                %true = stablehlo.constant dense<true> : tensor<i1>
                stablehlo.return %true : tensor<i1>
            } do {
                %b = stablehlo.not %a : tensor<i1>
                stablehlo.return %b : tensor<i1>
            }
            return %0 : tensor<i1>
        }",
    )
    .fails(1, "has not ended after 100000 rounds");
}

#[test]
fn the_flag_stands_anywhere_and_changes_no_byte() {
    let folder = tempfile::tempdir().unwrap();
    write_images(&folder.path().join("in.npz"));
    let run =
        |arguments: &[&str]| tensorkiln(folder.path(), &[&["convert"], arguments].concat(), "");
    run(&[EXAMPLE, "-o", "plain"]).succeeds();
    for (arguments, inputs) in [
        (&[EXAMPLE, "--verify", "-o", "checked"][..], "2 calls on random inputs"),
        (&["--verify", EXAMPLE, "-o", "checked"], "2 calls on random inputs"),
        (&["--verify", "in.npz", EXAMPLE, "-o", "checked"], "1 call on the given inputs"),
    ] {
        assert!(run(arguments).succeeds().contains(inputs));
        let [plain, checked] =
            ["plain", "checked"].map(|name| fs::read(folder.path().join(name)).unwrap());
        assert_eq!(plain, checked);
    }
    for arguments in [
        &["plain", "-o", "again"][..],
        &[EXAMPLE, "-o", "micro", "--target", "micro"],
        &[EXAMPLE, "-o", "out.mlir", "--to", "stablehlo"],
        &["plain", "-o", "out.mlirbc", "--to", "stablehlo"],
    ] {
        assert!(
            run(&[arguments, &["--verify"]].concat()).succeeds().contains("\nverified  the file")
        );
    }

    let stray = [("picture".to_owned(), Tensor::scalar(DType::F32, 1.0))];
    write_npz(&folder.path().join("stray.npz"), &stray).unwrap();
    run(&["--verify", "in.npz", "-o", "x"]).fails(2, "name the model");
    run(&[EXAMPLE, "--verify", "in.npz", "-o", "in.npz"]).fails(1, "the inputs of --verify");
    run(&[EXAMPLE, "--verify", "missing.npz", "-o", "x"]).fails(1, "missing.npz: cannot read it");
    run(&[EXAMPLE, "--verify", "stray.npz", "-o", "x"])
        .fails(1, "stray.npz: the model's inputs are");
    assert!(!folder.path().join("x").exists());
}

#[test]
fn more_bits_give_a_higher_signal_to_noise_ratio() {
    let folder = tempfile::tempdir().unwrap();
    write_images(&folder.path().join("in.npz"));
    let snr = |flags: &[&str]| {
        let common = ["convert", EXAMPLE, "-o", "out", "--verify", "--calibration", "in.npz"];
        let summary = tensorkiln(folder.path(), &[&common, flags].concat(), "").succeeds();
        assert!(summary.contains("the float graph matches the source"), "{summary}");
        let line = summary.split_once("snr       scores: ").unwrap().1;
        line.split_once(" dB on calibration samples").unwrap().0.parse::<f64>().unwrap()
    };
    let narrow = snr(&["--quantize", "int8", "--io-type", "uint8"]);
    let wide = snr(&["--quantize", "int16x8"]);
    assert!(15.0 < narrow && narrow < wide, "{narrow} {wide}");
}
