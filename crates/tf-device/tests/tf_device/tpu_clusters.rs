//! Forming TPU clusters, and moving what cannot stay in them.

use proptest::prelude::*;

use crate::programs::{BARE, IN_CLUSTER, program, steps};
use crate::{fails, outline, read, results, run, stays};

const FORM: &str = "tf-tpu-cluster-formation";
const EXTRACT: &str = "tf-extract-head-tail-outside-compilation";
const MARK: &str = r#"_replication_info = "c", _xla_compile_device_type = "TPU""#;

const STEP: &str = r#"func.func @main(%a: !i, %b: !i, %c: !i) -> (!i, !i) {
    "tf.TPUReplicateMetadata"() {MARK, num_replicas = 2, topology = "mesh"} : () -> ()
    %packed = "tf.TPUReplicatedInput"(%c) {is_packed = true, is_mirrored_variable = true} : (!i) -> !i
    %own = "tf.TPUReplicatedInput"(%a, %b) : (!i, !i) -> !i
    %less = "tf.Sub"(%packed, %own) {MARK, device = "/device:TPU:0"} : (!i, !i) -> !i
    %host = "tf.Neg"(%c) : (!i) -> !i
    %sum = "tf.AddV2"(%less, %host) {MARK} : (!i, !i) -> !i
    %out:2 = "tf.TPUReplicatedOutput"(%sum) : (!i) -> (!i, !i)
    return %out#0, %out#1 : !i, !i
}"#;

#[test]
fn marked_ops_become_a_replicated_cluster() {
    let ir = run(FORM, &STEP.replace("MARK", MARK)).unwrap();
    assert_eq!(outline(&ir), "Neg replicate[cluster[Sub AddV2]]");
    assert_eq!(results(&ir, &[1, 2, 10]), [-1, -2]);
    let text = ir.to_string();
    assert!(
        text.contains("_mirrored_variable_indices = [1]") && text.contains("topology"),
        "{text}"
    );
    assert!(!text.contains("/device:TPU:0"), "{text}");
}

#[test]
fn computations_that_make_no_cluster_are_refused() {
    for (good, bad, message) in [
        (r#""tf.Neg"(%c)"#, r#""tf.Neg"(%less)"#, "both needs and feeds"),
        (r#""tf.Neg"(%c)"#, r#""tf.Neg"(%own)"#, "belongs to no replicated computation"),
        (r#""tf.Neg"(%c)"#, r#""tf.Neg"(%c) {_replication_info = "c"}"#, "or neither"),
        ("num_replicas = 2", "num_replicas = 3", "needs 3 operand(s)"),
        ("num_replicas = 2", "num_replicas = 0", "cannot have 0 replicas"),
    ] {
        fails(FORM, &STEP.replace(good, bad).replace("MARK", MARK), message);
    }
}

fn on_machine(functions: &str) -> String {
    let task = "/job:w/replica:0/task:0/device";
    format!(
        r#"module attributes {{tf.devices = ["{task}:CPU:0", "{task}:TPU_SYSTEM:0", "{task}:TPU:0"]}} {{ {functions} }}"#
    )
}

proptest! {
    #[test]
    fn a_cluster_of_pure_ops_changes_no_result(steps in steps(0), x in -9..9_i64, y in -9..9_i64) {
        let metadata = format!(r#""tf.TPUReplicateMetadata"() {{{MARK}, num_replicas = 1}} : () -> ()"#);
        let plain = program(&steps, &[""], BARE);
        let wanted = results(&read(&plain).unwrap(), &[x, y]);
        let marked = program(&steps, &[""], [&metadata, BARE[1]]).replace(") {} : (!i, !i)", &format!(") {{{MARK}}} : (!i, !i)"));
        match run(FORM, &marked) {
            Ok(ir) => prop_assert_eq!(results(&ir, &[x, y]), wanted),
            Err(error) => prop_assert!(error.to_string().contains("both needs and feeds"), "{}", error),
        }
    }

    #[test]
    fn extracting_host_ops_changes_no_result(steps in steps(0), x in -9..9_i64, y in -9..9_i64) {
        let functions = program(&steps, &["", r#"_xla_outside_compilation = "o""#], IN_CLUSTER);
        let source = format!(r#"module attributes {{tf.devices = ["/device:CPU:0"]}} {{ {functions} }}"#);
        let wanted = results(&read(&source).unwrap(), &[x, y]);
        prop_assert_eq!(results(&run(EXTRACT, &source).unwrap(), &[x, y]), wanted);
    }
}

#[test]
fn only_host_ops_at_an_end_leave_the_cluster() {
    let source = on_machine(
        r#"func.func @main(%x: !i) -> !i {
        %r = "tf_device.cluster"() ({
            %a = "tf.Head"(%x) {_xla_outside_compilation = "o"} : (!i) -> !i
            "tf.Effect"() : () -> ()
            "tf.Middle"(%a) {_xla_outside_compilation = "o"} : (!i) -> ()
            %b = "tf.Effect"() : () -> !i
            %c = "tf.Tail"(%b) {_xla_outside_compilation = "o"} : (!i) -> !i
            tf_device.return %c : !i
        }) {num_cores_per_replica = 1, topology = "", device_assignment = []} : () -> !i
        return %r : !i
    }"#,
    );
    let ir = run(EXTRACT, &source).unwrap();
    assert_eq!(outline(&ir), "launch[Head] cluster[Effect Middle Effect] launch[Tail]");
    assert_eq!(
        ir.to_string().matches(r#"<{device = "/job:w/replica:0/task:0/device:CPU:0"}>"#).count(),
        2
    );
    fails(EXTRACT, &source.replace("topology = \"\", ", ""), "needs an attribute 'topology'");
}

const BOUNDED: &str = r#"func.func @main(%x: tensor<8xi32>, %n: !i) -> tensor<8xi32> {
        %copied = "tf_device.launch"() ({
            %y = "tf.Neg"(%x) : (tensor<8xi32>) -> tensor<8xi32>
            %z = "tf.TPUCopyWithDynamicShape"(%y, %n) : (tensor<8xi32>, !i) -> tensor<8xi32>
            tf_device.return %z : tensor<8xi32>
        }) {device = "/job:w/replica:0/task:0/device:CPU:0"} : () -> tensor<8xi32>
        %noted = "tf.TPUAnnotateTensorsWithDynamicShape"(%copied) : (tensor<8xi32>) -> tensor<8xi32>
        "tf_device.cluster_func"(%n, %noted) {func = @step, _replication_info = "c"} : (!i, tensor<8xi32>) -> ()
        return %copied : tensor<8xi32>
    }
    func.func private @step(%n: !i, %x: tensor<8xi32>) { return }"#;

#[test]
fn a_bounded_copy_moves_to_the_core() {
    let pass = "tf-extract-tpu-copy-with-dynamic-shape-op";
    let ir = run(pass, &on_machine(BOUNDED)).unwrap();
    assert!(outline(&ir).starts_with("launch[Neg] launch[TPUCopyWithDynamicShape]"));
    assert!(ir.to_string().contains(r#"<{device = "/job:w/replica:0/task:0/device:TPU:0"}>"#));
    let used = "\"tf.Use\"(%z) : (tensor<8xi32>) -> () tf_device.return";
    stays(pass, &on_machine(&BOUNDED.replace("tf_device.return", used)));
    fails(pass, &on_machine(&BOUNDED.replace("task:0", "task:1")), "not the host of the first TPU");
}

#[test]
fn an_annotation_outside_a_launch_bounds_its_argument_too() {
    let text =
        run("tf-tpu-annotate-dynamic-shape-inputs", &on_machine(BOUNDED)).unwrap().to_string();
    assert!(text.contains("%arg1: tensor<?xi32, #stablehlo.bounds<8>>"), "{text}");
    assert!(
        text.contains("_dynamic_arg_index = [1 : i32]") && !text.contains("Annotate"),
        "{text}"
    );
}
