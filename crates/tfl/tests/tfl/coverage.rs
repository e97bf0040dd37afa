//! Which ops the interpreter runs, and custom ops with damaged options.

use proptest::prelude::*;
use tensorkiln_ir::control::{Branch, Loop};
use tensorkiln_ir::interfaces::{Access, CallOnce};
use tensorkiln_ir::op::Implementation;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Attr, AttrValue, Execute, Interpreter, OpDef, Registry, Semantics, text};
use tensorkiln_tfl::builtin::Builtin;
use tensorkiln_tfl::{DIALECT, KernelOptions};

/// LiteRT registers no kernel for these.
const WITHOUT_KERNEL: &str = "call concat_embeddings";
const STABLEHLO_WITHOUT_KERNEL: &str = "abs broadcast_in_dim cbrt clamp compare concatenate convert \
    convolution cosine custom_call divide dot_general dynamic_slice dynamic_update_slice exponential \
    floor iota log logistic negate or power reduce remainder reshape rsqrt select slice sort subtract \
    tanh transpose while";

fn runs(def: &OpDef) -> bool {
    def.get::<Implementation<dyn Semantics>>().is_some()
        || def.get::<Implementation<dyn Execute>>().is_some()
        || def.get::<Access>().is_some()
        || def.get::<CallOnce>().is_some()
        || def.get::<Branch>().is_some()
        || def.get::<Loop>().is_some()
}

#[test]
fn every_op_runs_that_litert_has_a_kernel_for() {
    let idle = DIALECT.op_defs().filter(|def| def.get::<Builtin>().is_some() && !runs(def));
    let mut idle = Vec::from_iter(idle.map(OpDef::short_name));
    idle.sort_unstable();
    let stablehlo = STABLEHLO_WITHOUT_KERNEL.split(' ').map(|name| format!("stablehlo_{name}"));
    assert_eq!(idle, Vec::from_iter(WITHOUT_KERNEL.split(' ').map(String::from).chain(stablehlo)));
}

/// Runs `MaxPoolWithArgmax`, whose options have lists, a string and a flag.
fn pool(options: Vec<u8>) -> Option<Vec<Tensor>> {
    let source = format!(
        r#"func.func @main(%x: tensor<1x2x2x1xf32>) -> tensor<*xi32> {{
            %y:2 = "tfl.custom"(%x) {{custom_code = "MaxPoolWithArgmax", custom_option = {}}}
                : (tensor<1x2x2x1xf32>) -> (tensor<*xf32>, tensor<*xi32>)
            return %y#1 : tensor<*xi32>
        }}"#,
        KernelOptions(options.into())
    );
    let ir = text::parse(&Registry::new().with_dialect(&DIALECT), "pool.mlir", &source).unwrap();
    let x = Tensor::from_values(DType::F32, &[1, 2, 2, 1], vec![1.0, 2.0, 9.0, 3.0]).unwrap();
    Interpreter::new(&ir).run("main", &[x]).ok()
}

proptest! {
    #[test]
    fn damaged_options_cause_no_panic(changes: [(usize, u8); 2], kept in 0_usize..300) {
        let (options, _) = KernelOptions::map([
            ("ksize", vec![1, 2, 2, 1].into_attr()),
            ("strides", vec![1, 2, 2, 1].into_attr()),
            ("padding", Attr::from("SAME")),
            ("include_batch_in_index", Attr::Bool(false)),
        ]);
        let mut bytes = options.0.to_vec();
        prop_assert_eq!(pool(bytes.clone()).unwrap()[0].to_vec::<i32>(), [2]);
        for (at, byte) in changes {
            bytes[at % options.0.len()] = byte;
        }
        bytes.truncate(kept);
        pool(bytes);
    }
}
