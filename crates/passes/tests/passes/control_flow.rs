//! The passes on loops, branches and lists keep the interpreter's results, or leave the program alone.

use proptest::prelude::*;
use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::tensor::{self, DType, Tensor};
use tensorkiln_ir::{
    Diagnostics, Dialect, Interpreter, Ir, Math, Op, Semantics, Terms, Value, ops, text,
};
use tensorkiln_passes::registry;

/// Counts up to `LIMIT`, and swaps two sums in each round. `%kept` never changes.
const LOOP: &str = r#"
!i = tensor<i32>
func.func @main(%x: !i) -> (!i, !i) {
    %zero = arith.constant dense<0> : !i
    %one = arith.constant dense<1> : !i
    %fixed = arith.constant dense<ROUNDS> : !i
    %r:4 = "tf.WhileRegion"(%zero, %x, %one, %x) ({
    ^bb0(%at: !i, %a: !i, %b: !i, %kept: !i):
        %goes = "tf.Less"(%at, LIMIT) : (!i, !i) -> tensor<i1>
        "tf.Yield"(%goes) : (tensor<i1>) -> ()
    }, {
    ^bb0(%at: !i, %a: !i, %b: !i, %kept: !i):
        %next = "tf.AddV2"(%at, %one) : (!i, !i) -> !i
        %sum = "tf.AddV2"(%a, %kept) : (!i, !i) -> !i
        "tf.Yield"(%next, %b, %sum, %kept) : (!i, !i, !i, !i) -> ()
    }) {is_stateless = true} : (!i, !i, !i, !i) -> (!i, !i, !i, !i)
    return %r#1, %r#3 : !i, !i
}"#;

fn after(pipeline: &str, limit: &str, rounds: i64) -> Result<Ir, Diagnostics> {
    let source = LOOP.replace("LIMIT", limit).replace("ROUNDS", &rounds.to_string());
    let mut ir = text::parse(&registry(), "loop.mlir", &source)?;
    Pipeline::parse(&registry(), pipeline).unwrap().run(&mut ir).map(|()| ir)
}

proptest! {
    #[test]
    fn each_pass_keeps_the_results(rounds in -1..6_i64, x in -3..9_i64) {
        let results = |pipeline| {
            let ir = after(pipeline, "%fixed", rounds).unwrap();
            Interpreter::new(&ir).run("main", &[Tensor::scalar(DType::I32, x)]).unwrap()
        };
        for pipeline in [
            "simplify-control-flow",
            "unroll-loops",
            "tf-region-control-flow-to-functional,tf-functional-control-flow-to-regions",
            "to-tfl-pipeline",
        ] {
            prop_assert_eq!(results(pipeline), results("symbol-dce"), "{}", pipeline);
        }
    }
}

#[test]
fn a_loop_stops_carrying_only_what_never_changes() {
    let text = after("simplify-control-flow", "%x", 0).unwrap().to_string();
    assert!(text.contains(":3 = \"tf.WhileRegion\""), "{text}");
}

#[test]
fn only_a_loop_of_known_and_modest_length_is_unrolled() {
    assert!(!after("unroll-loops", "%fixed", 3).unwrap().to_string().contains("While"));
    for (limit, rounds) in [("%x", 0), ("%fixed", 2_000_000_000)] {
        let message = after("unroll-loops", limit, rounds).unwrap_err().to_string();
        assert!(message.contains("cannot be unrolled"), "{message}");
    }
}

#[test]
fn a_loop_keeps_its_shapes_through_an_op_that_has_only_a_definition() {
    static DIALECT: Dialect = Dialect { ops: &[ops![Halve]], ..Dialect::named("toy") };
    #[derive(Op)]
    #[op(name = "toy.halve", dialect = DIALECT, pure, implements(Semantics))]
    struct Halve {
        x: Value,
    }
    impl Semantics for Halve {
        fn define(&self, m: &Math) -> tensor::Result<Terms> {
            Ok(m[self.x].scale(0.5)?.into())
        }
    }
    let source = r#"!any = tensor<*xf32>
    func.func @main(%x: tensor<4xf32>, %goes: tensor<i1>) -> !any {
        %y = "tf.WhileRegion"(%x) ({
        ^bb0(%a: !any):
            "tf.Yield"(%goes) : (tensor<i1>) -> ()
        }, {
        ^bb0(%a: !any):
            %half = "toy.halve"(%a) : (!any) -> !any
            "tf.Yield"(%half) : (!any) -> ()
        }) {is_stateless = true} : (tensor<4xf32>) -> !any
        return %y : !any
    }"#;
    let registry = registry().with_dialect(&DIALECT);
    let mut ir = text::parse(&registry, "loop.mlir", source).unwrap();
    Pipeline::parse(&registry, "propagate-shapes").unwrap().run(&mut ir).unwrap();
    ir.verify().unwrap();
    assert!(!ir.to_string().contains("tensor<*xf32>"), "{ir}");
}
