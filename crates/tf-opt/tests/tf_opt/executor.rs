//! From `tf_device` back to plain graphs, and gathering the islands of a TPU.

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Diagnostics, Interpreter, Ir, text};
use tensorkiln_tf_executor::{Graph, Island};

use crate::{after, refusal, registry};

const STEP: &str = r#"!i = tensor<i64>
func.func @main(%a: !i, %b: !i) -> (!i, !i, !i, !i) {
    %g:4 = tf_executor.graph {
        %i:4, %done = tf_executor.island {
            %r:4 = tf_device.replicate([%a, %b] as %x: !i) {n = 2 : i32, devices = {
                TPU_REPLICATED_CORE_0 = ["/device:TPU:4", "/device:TPU:7"]
            }} {
                %p:2 = "tf_device.parallel_execute"() ({
                    %l = "tf_device.launch"() ({
                        %y = "tf.Neg"(%x) : (!i) -> !i
                        %z = "tf.AddV2"(%y, %y) : (!i, !i) -> !i
                        tf_device.return %z : !i
                    }) {device = "TPU_REPLICATED_CORE_0"} : () -> !i
                    tf_device.return %l : !i
                }, {
                    %n = "tf._TPUDeviceOrdinalPlaceholder"() {logical_core = 0} : () -> !i
                    tf_device.return %n : !i
                }) : () -> (!i, !i)
                tf_device.return %p#0, %p#1 : !i, !i
            }
            tf_executor.yield %r#0, %r#1, %r#2, %r#3 : !i, !i, !i, !i
        }
        tf_executor.fetch %i#0, %i#1, %i#2, %i#3, %done : !i, !i, !i, !i, !tf_executor.control
    }
    return %g#0, %g#1, %g#2, %g#3 : !i, !i, !i, !i
}"#;

fn lower(source: &str, options: &str) -> Result<Ir, Diagnostics> {
    let registry = registry();
    let mut ir = text::parse(&registry, "step.mlir", source).unwrap();
    let passes = [
        "tf-replicate-to-island",
        "tf-parallel-execute-to-islands",
        "tf-launch-to-device-attribute",
    ];
    let passes = passes.map(|pass| format!("{pass}{{{options}}}")).join(",");
    Pipeline::parse(&registry, &passes).unwrap().run(&mut ir)?;
    Ok(ir)
}

#[test]
fn each_replica_gets_its_inputs_and_its_device() {
    for (options, islands, tags) in [("", 7, 0), ("legacy-graph-export=false", 9, 2)] {
        let ir = lower(STEP, options).unwrap();
        let [a, b] = [1_i64, 10].map(|number| Tensor::scalar(DType::I64, number));
        let results = Interpreter::new(&ir).run("main", &[a, b]).unwrap();
        assert_eq!(
            results.iter().flat_map(Tensor::to_vec::<i64>).collect::<Vec<_>>(),
            [-2, -20, 4, 7]
        );
        let text = ir.to_string();
        let count = |part| text.matches(part).count();
        assert_eq!([count("tf_device"), count(r#"device = "/device:TPU:7""#)], [0, 2], "{text}");
        assert_eq!([count("tf_executor.island"), count("r0:1,p1:0")], [islands, tags], "{text}");
    }
}

#[test]
fn a_core_without_a_device_is_refused() {
    let error = lower(&STEP.replace("logical_core = 0", "logical_core = 1"), "")
        .map(drop)
        .unwrap_err()
        .to_string();
    assert!(error.contains("step.mlir:16") && error.contains("TPU_REPLICATED_CORE_1"), "{error}");
}

const ON_TPU: &str = r#"func.func @main(%x: !i) -> !i {
    %r = tf_executor.graph {
        %in, %c0 = tf_executor.island wraps "tf.TPUReplicatedInput"(%x) : (!i) -> !i
        %a, %c1 = tf_executor.island wraps "tf.Neg"(%in) {MARK"c"} : (!i) -> !i
        %host, %c2 = tf_executor.island wraps "tf.Abs"(%x) : (!i) -> !i
        %b, %c3 = tf_executor.island wraps "tf.Sub"(%a, %host) {MARK"c"} : (!i, !i) -> !i
        tf_executor.fetch %b : !i
    }
    return %r : !i
}"#;

#[test]
fn a_tpu_computation_becomes_one_island_unless_it_cannot() {
    let gather = "tf-executor-tpu-v1-island-coarsening";
    let marked = |source: &str| {
        source.replace("MARK", r#"_xla_compile_device_type = "TPU", _replication_info = "#)
    };
    let ir = after(gather, &marked(ON_TPU));
    let graph = Graph::filling(&ir, ir.first_op(ir.root_body()).unwrap()).unwrap();
    let [host, tpu, _] = Vec::from_iter(ir.ops(graph))[..] else { panic!("{ir}") };
    assert_eq!(ir.name(Island::wrapped_op(&ir, host).unwrap()), "tf.Abs");
    assert_eq!(ir.ops(ir.body(tpu).unwrap()).count(), 4);

    for (changed, message) in
        [(r#""tf.Abs"(%a)"#, "depends on itself"), (r#""tf.Abs"(%in) {MARK"d"}"#, "serves the TPU")]
    {
        let error = refusal(gather, &marked(&ON_TPU.replace(r#""tf.Abs"(%x)"#, changed)));
        assert!(error.contains(message), "{error}");
    }
}
