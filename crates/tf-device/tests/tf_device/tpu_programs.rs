//! From a cluster_func to what the TPU runtime runs.

use proptest::prelude::*;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Interpreter, Ir, Op};
use tensorkiln_tf_dialect as tf;

use crate::{fails, outline, read, run, stays};

const REWRITE: &str = "tf-tpu-rewrite";

/// A computation on four cores that gives back its operand, which is sharded alike both ways.
fn sharded(ty: &str, sharding: &str) -> String {
    let task = "/job:w/replica:0/task:0/device";
    let tpus = [0, 1, 2, 3].map(|at| format!(r#""{task}:TPU:{at}""#)).join(", ");
    // Two chips of two cores on one host.
    let topology =
        r"\0A\04\02\01\01\02\10\01\18\04\22\10\00\00\00\00\00\00\00\01\01\00\00\00\01\00\00\01";
    format!(
        r#"module attributes {{tf.versions = {{}}, tf.devices = ["{task}:TPU_SYSTEM:0", {tpus}]}} {{
        func.func @main(%x: {ty}) -> {ty} {{
            %y = "tf_device.cluster_func"(%x) {{
                func = @step, _replication_info = "c", _xla_compile_device_type = "TPU",
                num_cores_per_replica = 4, topology = "{topology}",
                device_assignment = [1, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0],
                input_sharding_configuration = ["{sharding}"], output_sharding_configuration = ["{sharding}"],
                step_marker_location = "", use_spmd_for_xla_partitioning = true
            }} : ({ty}) -> {ty}
            return %y : {ty}
        }}
        func.func private @step(%x: {ty}) -> {ty} {{
            %y = call @inner(%x) : ({ty}) -> {ty}
            return %y : {ty}
        }}
        func.func @inner(%x: {ty}) -> {ty} {{ return %x : {ty} }}
    }}"#
    )
}

fn counting(sizes: &[usize], dtype: DType) -> Tensor {
    let values = (0..sizes.iter().product::<usize>() as i64).map(|at| at * 7 % 11 - 5);
    Tensor::from_values(dtype, sizes, values.collect::<Vec<_>>()).unwrap()
}

/// Stands in for the runtime: each core gives back its tile. It gives the tile of each core.
fn echo(ir: &mut Ir, input: &Tensor) -> (Tensor, Vec<Tensor>) {
    let mut tiles = Vec::new();
    for op in ir.walk(ir.root()).into_iter().rev() {
        if let Some(tf::TpuExecute { args, .. }) = ir.get(op) {
            tiles.insert(0, args[0]);
            ir.replace_op(op, &args);
        } else if ir.is::<tf::TpuCompileMlir>(op) || ir.is::<tf::TpuCompileSucceededAssert>(op) {
            ir.erase(ir.parent_op(op).unwrap());
        }
    }
    let main = ir.first_op(ir.root_body()).unwrap();
    let end = ir.last_op(ir.body(main).unwrap()).unwrap();
    tiles.into_iter().for_each(|tile| ir.push_operand(end, tile));
    let mut outputs = Interpreter::new(ir).run("main", std::slice::from_ref(input)).unwrap();
    (outputs.remove(0), outputs)
}

proptest! {
    #[test]
    fn tiles_join_to_what_was_split(
        rows in 1..7_usize,
        columns in 1..7_usize,
        (tiles, suffix) in prop::sample::select(vec![
            ("4,1", ""), ("2,2", ""), ("1,4", ""), ("2,1,2", " last_tile_dim_replicate"),
        ]),
        cores in Just(vec!["0", "1", "2", "3"]).prop_shuffle(),
    ) {
        let sharding = format!("{{devices=[{tiles}]{}{suffix}}}", cores.join(","));
        let mut ir = run(REWRITE, &sharded(&format!("tensor<{rows}x{columns}xi32>"), &sharding)).unwrap();
        let input = counting(&[rows, columns], DType::I32);
        prop_assert_eq!(echo(&mut ir, &input).0, input);
    }
}

#[test]
fn each_core_gets_the_tile_that_is_assigned_to_it() {
    let input = Tensor::vector(DType::I32, vec![10_i64, 11, 12, 13]);
    for (sharding, wanted) in [
        ("{devices=[4]3,0,1,2}", [11, 12, 13, 10]),
        ("{devices=[4]<=[2,2]T(1,0)}", [10, 12, 11, 13]),
        (r"\08\03\1A\01\04\22\04\01\00\03\02", [11, 10, 13, 12]),
    ] {
        let (_, tiles) =
            echo(&mut run(REWRITE, &sharded("tensor<4xi32>", sharding)).unwrap(), &input);
        assert_eq!(tiles.iter().flat_map(Tensor::to_vec::<i64>).collect::<Vec<_>>(), wanted);
    }
}

#[test]
fn the_compiler_gets_a_whole_module_and_the_shapes_that_are_open() {
    let pass = format!("{REWRITE}{{tpu-compile-metadata-debug}}");
    let ir = run(&pass, &sharded("tensor<?xi32>", "{maximal device=2}")).unwrap();
    assert!(outline(&ir).starts_with(
        "Shape launch[_TPUCompileMlir] launch[TPUCompileSucceededAssert] parallel_execute["
    ));
    let compile: tf::TpuCompileMlir =
        ir.walk(ir.root()).into_iter().find_map(|op| ir.get(op)).unwrap();
    let module = read(&compile.mlir_module).unwrap().to_string();
    assert!(module.contains("func.func @main(") && module.contains("private @inner("), "{module}");
    let metadata =
        compile.metadata.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        metadata.starts_with("args { dtype: DT_INT32 shape { dim { size: -1 } } kind: PARAMETER"),
        "{metadata}"
    );
    assert!(metadata.contains("computation_devices { replica_device_ids: 3 } computation_devices { replica_device_ids: 2 }"));
}

#[test]
fn what_does_not_fit_the_machine_is_refused() {
    let source = sharded("tensor<4xi32>", "{devices=[4]0,1,2,3}");
    for (good, bad, message) in [
        ("[4]0,1,2,3", "[4]0,1,2,2", "one tile to each of 4"),
        ("[4]0,1,2,3", "[2]0,1", "one tile to each of 4"),
        ("[4]0,1,2,3", "[1,4]0,1,2,3", "cannot cut axis 1"),
        ("devices=[4]0,1,2,3", "maximal device=4", "names none of the 4"),
        ("{devices", "{sevices", "serialized OpSharding"),
        ("[1, 0, 0, 1, 1, 0, 0, 0,", "[1, 0, 0, 1, 1, 0, 0, 1,", "twice"),
        ("TPU_SYSTEM", "CPU", "no TPU_SYSTEM"),
        ("tf.versions = {}, ", "", "'tf.versions'"),
        ("step_marker_location = \"\"", "step_marker_location = \"END\"", "STEP_MARK_NONE"),
    ] {
        fails(REWRITE, &source.replace(good, bad), message);
    }
}

const TRAINING: &str = r#"func.func @main(%w0: !v, %w1: !v, %go: !b) {
    "tf.WhileRegion"() ({ "tf.Yield"(%go) : (!b) -> () }, {
        %program:2 = "tf_device.launch"() ({
            %c:2 = "tf._TPUCompileMlir"() {metadata = "\0A\04\08\03\68\07"} : () -> (tensor<!tf_type.string>, !key)
            tf_device.return %c#0, %c#1 : tensor<!tf_type.string>, !key
        }) {device = "/CPU:0"} : () -> (tensor<!tf_type.string>, !key)
        tf_device.replicate([%w0, %w1] as %w: !v)
                {n = 2 : i32, _mirrored_variable_indices = [0], devices = {TPU_REPLICATED_CORE_0 = ["/TPU:0", "/TPU:1"]}} {
            "tf_device.launch"() ({
                "tf.TPUExecuteAndUpdateVariables"(%w, %program#1)
                    {device_var_reads_indices = [0], device_var_updates_indices = [3]} : (!v, !key) -> ()
                tf_device.return
            }) {device = "TPU_REPLICATED_CORE_0"} : () -> ()
        }
        // MORE
        "tf.Yield"() : () -> ()
    }) : () -> ()
    return
}"#;

#[test]
fn variables_are_reformatted_only_if_nothing_else_in_the_loop_sees_them() {
    let pass = "tf-tpu-variable-runtime-reformatting";
    let ir = run(pass, TRAINING).unwrap();
    assert_eq!(
        outline(&ir),
        "VarHandleOp VarHandleOp WhileRegion[launch[_TPUCompileMlir] replicate[launch[TPUReshardVariables] \
        launch[TPUExecuteAndUpdateVariables]]] Const replicate[launch[TPUReshardVariables]]"
    );
    // The argument is now shardable like result 3, and keeps a field that we do not know.
    let text = ir.to_string();
    assert!(
        text.contains(r#""\0A\08\08\030\02@\03h\07""#) && text.contains("VariablesFormatState_1"),
        "{text}"
    );

    let peek = r#"%peek = "tf.ReadVariableOp"(%w1) : (!v) -> !i"#;
    stays(pass, &TRAINING.replace("// MORE", peek));
    stays(pass, &TRAINING.replace(r#""tf.Yield"(%go)"#, &format!(r#"{peek} "tf.Yield"(%go)"#)));
    stays(
        pass,
        &TRAINING.replace("_mirrored_variable_indices = [0]", "_mirrored_variable_indices = []"),
    );
}

const TO_DEPTH: &str = "tf-tpu-space-to-depth-pass";

/// A convolution with `stride` of images that are padded by `margins`, or else as `SAME`.
fn first_layer(size: usize, taps: usize, stride: usize, margins: Option<[usize; 2]>) -> String {
    let image = format!("tensor<1x{size}x{size}x2xf32>");
    let filter = format!("tensor<{taps}x{taps}x2x3xf32>");
    let (padding, pad, input) = match margins {
        None => ("SAME", String::new(), ("%x", image.clone())),
        Some([low, high]) => {
            let padded = format!("tensor<1x{0}x{0}x2xf32>", low + size + high);
            let pad = format!(
                r#"%m = "tf.Const"() {{value = dense<[[0, 0], [{low}, {high}], [{low}, {high}], [0, 0]]> : tensor<4x2xi32>}} : () -> tensor<4x2xi32>
                %p = "tf.Pad"(%x, %m) : ({image}, tensor<4x2xi32>) -> {padded}"#
            );
            ("VALID", pad, ("%p", padded))
        }
    };
    format!(
        r#"func.func @main(%source: {image}, %w: {filter}) -> tensor<*xf32> {{
            %x = "tf.IteratorGetNext"(%source) {{device = "/device:CPU:0"}} : ({image}) -> {image}
            %y = "tf_device.cluster_func"(%x, %w) {{func = @step}} : ({image}, {filter}) -> tensor<*xf32>
            return %y : tensor<*xf32>
        }}
        func.func private @step(%x: {image}, %w: {filter}) -> tensor<*xf32> {{
            {pad}
            %y = "tf.Conv2D"({}, %w) {{strides = [1, {stride}, {stride}, 1], padding = "{padding}"}} : ({}, {filter}) -> tensor<*xf32>
            // MORE
            return %y : tensor<*xf32>
        }}"#,
        input.0, input.1
    )
}

fn convolve(mut ir: Ir, size: usize, taps: usize) -> Vec<Tensor> {
    let iterator = ir.walk(ir.root()).into_iter().find(|&op| ir.name(op) == "tf.IteratorGetNext");
    ir.set_def(iterator.unwrap(), tf::Identity::def());
    let inputs =
        [counting(&[1, size, size, 2], DType::F32), counting(&[taps, taps, 2, 3], DType::F32)];
    Interpreter::new(&ir).run("main", &inputs).unwrap()
}

proptest! {
    #[test]
    fn blocks_as_channels_change_no_result(
        size in 7..13_usize,
        taps in 1..8_usize,
        stride in 1..4_usize,
        margins in prop::option::of([0..4_usize, 0..4]),
    ) {
        let source = first_layer(size, taps, stride, margins);
        let wanted = convolve(read(&source).unwrap(), size, taps);
        prop_assert_eq!(convolve(run(TO_DEPTH, &source).unwrap(), size, taps), wanted);
    }
}

#[test]
fn host_and_device_change_together_or_not_at_all() {
    let source = first_layer(12, 7, 2, Some([3, 3]));
    assert_eq!(
        outline(&run(TO_DEPTH, &source).unwrap()),
        "IteratorGetNext SpaceToDepth cluster_func"
    );
    stays(TO_DEPTH, &source.replace("CPU", "GPU"));
    stays(TO_DEPTH, &source.replace("// MORE", r#""tf.Use"(%p) : (tensor<1x18x18x2xf32>) -> ()"#));
    stays(TO_DEPTH, &first_layer(12, 7, 2, Some([2, 4])));
}

#[test]
fn the_gradient_of_the_filter_loses_the_zeros_that_the_filter_gained() {
    let gradient = r#"%sizes = "tf.Const"() {value = dense<[7, 7, 2, 3]> : tensor<4xi32>} : () -> tensor<4xi32>
        %g = "tf.Conv2DBackpropFilter"(%p, %sizes, %y) {strides = [1, 2, 2, 1], padding = "VALID"}
            : (tensor<1x18x18x2xf32>, tensor<4xi32>, tensor<*xf32>) -> tensor<7x7x2x3xf32>"#;
    let mut ir =
        run(TO_DEPTH, &first_layer(12, 7, 2, Some([3, 3])).replace("// MORE", gradient)).unwrap();
    // Unfolding a gradient must undo the folding of the filter, so feed it the folded filter.
    let find =
        |ir: &Ir, name| ir.walk(ir.root()).into_iter().find(|&op| ir.name(op) == name).unwrap();
    let folded = ir.operands(find(&ir, "tf.Conv2D"))[1];
    let slice = find(&ir, "tf.Slice");
    ir.replace_op(find(&ir, "tf.Conv2DBackpropFilter"), &[folded]);
    ir.set_operands(ir.next_op(slice).unwrap(), &[ir.result(slice)]);
    assert_eq!(convolve(ir, 12, 7), [counting(&[7, 7, 2, 3], DType::F32)]);
}
