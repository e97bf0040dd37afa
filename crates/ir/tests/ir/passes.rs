//! The general passes, the rewrite driver, pipelines and the interpreter.

use tensorkiln_ir::pass::Pipeline;
use tensorkiln_ir::rewrite::{Declined, Driver, Rewrite, Rewriter};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Interpreter, require, rules};

use crate::toy::{self, count, transformed};

const CALLS: &str = r#"
func.func @main(%x: tensor<i32>) -> tensor<i32> {
  %0 = call @double(%x) : (tensor<i32>) -> tensor<i32>
  %1 = call @quadruple(%0) : (tensor<i32>) -> tensor<i32>
  return %1 : tensor<i32>
}
func.func private @quadruple(%x: tensor<i32>) -> tensor<i32> {
  %0 = call @double(%x) : (tensor<i32>) -> tensor<i32>
  %1 = call @double(%0) : (tensor<i32>) -> tensor<i32>
  return %1 : tensor<i32>
}
func.func private @double(%x: tensor<i32>) -> tensor<i32> {
  %0 = toy.add %x, %x : tensor<i32>
  return %0 : tensor<i32>
}"#;

#[test]
fn inlining_keeps_the_result_and_leaves_one_function() {
    let before = toy::parse(CALLS);
    let after = transformed("inline", CALLS);
    assert_eq!((count(&after, "func.func"), count(&after, "toy.add")), (1, 3));
    for ir in [before, after] {
        let outputs =
            Interpreter::new(&ir).run("main", &[Tensor::scalar(DType::I32, 5_i64)]).unwrap();
        assert_eq!(outputs, [Tensor::scalar(DType::I32, 40_i64)]);
    }
}

#[test]
fn recursion_is_neither_inlined_nor_run_for_ever() {
    let ir = transformed("inline", "func.func @main() { call @main() : () -> () return }");
    assert_eq!(count(&ir, "func.call"), 1);
    assert!(
        Interpreter::new(&ir).run("main", &[]).unwrap_err().message.contains("nests more than")
    );
}

#[test]
fn exponential_inlining_is_refused() {
    let level = |n: usize| {
        format!(
            "func.func @f{}() {{ call @f{n}() : () -> () call @f{n}() : () -> () return }}\n",
            n + 1
        )
    };
    let mut ir =
        toy::parse(&((0..60).map(level).collect::<String>() + "func.func @f0() { return }"));
    let message =
        Pipeline::parse(&toy::registry(), "inline").unwrap().run(&mut ir).unwrap_err().to_string();
    assert!(message.contains("would inline to over"), "{message}");
}

#[test]
fn the_interpreter_checks_its_inputs() {
    let ir = toy::parse(CALLS);
    let error =
        Interpreter::new(&ir).run("main", &[Tensor::scalar(DType::F32, 5_i64)]).unwrap_err();
    assert!(error.message.contains("tensor<f32> where tensor<i32> is needed"), "{error}");
    assert_eq!(error.kind, tensorkiln_ir::ErrorKind::Execution);
}

#[test]
fn symbols_live_if_something_public_leads_to_them() {
    let ir = transformed(
        "symbol-dce",
        r#"func.func @main() { "a.b"() {to = [{deep = @direct}], text = #a.c<@opaque>} : () -> () return }
        func.func private @direct() { call @indirect() : () -> () return }
        func.func private @indirect()
        func.func private @opaque()
        func.func private @dead() { call @dead() : () -> () return }"#,
    );
    assert_eq!(count(&ir, "func.func"), 4);
    assert!(!ir.to_string().contains("@dead"));
}

#[test]
fn cse_merges_only_pure_equals_that_are_in_scope() {
    let ir = transformed(
        "builtin.module(func.func(cse))",
        r#"func.func @f(%x: i32, %y: i32) {
          "a.scope"() ({ %in = toy.add %x, %y : i32 }) : () -> ()
          %0 = toy.add %x, %y : i32
          %1 = toy.add %y, %x : i32
          %2 = toy.add %x, %y {differs} : i32
          "a.effect"(%0, %1, %2) : (i32, i32, i32) -> ()
          "a.effect"(%0, %1, %2) : (i32, i32, i32) -> ()
          return
        }"#,
    );
    assert_eq!((count(&ir, "toy.add"), count(&ir, "a.effect")), (3, 2));
}

#[test]
fn folding_stops_where_it_would_grow_the_model() {
    for (times, tiles_left) in [(4, 0), (100_000, 1)] {
        let result = "%1 : tensor<SIZExi32>";
        let size = (2 * times).to_string();
        let source = format!(
            "func.func @f() -> tensor<SIZExi32> {{
              %0 = arith.constant dense<[1, 2]> : tensor<2xi32>
              %unused = toy.add %0, %0 : tensor<2xi32>
              %1 = toy.tile %0 times = [{times}] : (tensor<2xi32>) -> tensor<SIZExi32>
              return {result}
            }}"
        );
        let ir = transformed("canonicalize", &source.replace("SIZE", &size));
        assert_eq!(
            [count(&ir, "toy.tile"), count(&ir, "toy.add"), count(&ir, "arith.constant")],
            [tiles_left, 0, 1]
        );
    }
}

#[test]
fn an_op_that_did_not_fold_does_once_its_operand_is_a_constant() {
    // It waits for the second sweep, by which time folding the sum has failed.
    fn zero_tile(rw: &mut Rewriter, _: toy::Tile) -> Rewrite {
        require!(rw.ops(rw.parent_block(rw.root()).unwrap()).count() == 3);
        let zeros = rw.add_constant(Tensor::scalar(DType::I32, 0_i64).splat(&[100_000])?);
        rw.replace(zeros)
    }
    fn skip_scalar_sum(rw: &mut Rewriter, toy::Add { x, .. }: toy::Add) -> Rewrite {
        require!(rw.defining_op(x).is_none());
        rw.replace(x)
    }
    let mut ir = toy::parse(
        "func.func @f(%x: tensor<1xi32>, %y: tensor<i32>) -> (tensor<100000xi32>, tensor<i32>) {
          %0 = toy.tile %x times = [100000] : (tensor<1xi32>) -> tensor<100000xi32>
          %1 = toy.add %0, %0 : tensor<100000xi32>
          %2 = toy.add %y, %y : tensor<i32>
          return %1, %2 : tensor<100000xi32>, tensor<i32>
        }",
    );
    let root = ir.root();
    Driver::new(rules![zero_tile, skip_scalar_sum]).run(&mut ir, root).unwrap();
    assert_eq!([count(&ir, "toy.add"), count(&ir, "arith.constant")], [0, 1]);
}

#[test]
fn a_rule_that_declines_leaves_only_its_reason() {
    fn give_up(rw: &mut Rewriter, add: toy::Add) -> Rewrite {
        rw.add(add)?;
        Err(Declined::because("not today"))
    }
    fn change_the_type(rw: &mut Rewriter, _: toy::Add) -> Rewrite {
        let float = rw.add_constant(Tensor::scalar(DType::F32, 0.0));
        rw.replace(float)
    }
    for (rules, reason) in [
        (rules![give_up], "not today"),
        (rules![change_the_type], "it gives tensor<f32>, not tensor<i32>"),
    ] {
        let mut ir = toy::parse(CALLS);
        let before = ir.to_string();
        let root = ir.root();
        let reasons = Driver::new(rules).run(&mut ir, root).unwrap();
        assert_eq!(reasons.into_values().map(|error| error.message).collect::<Vec<_>>(), [reason]);
        assert_eq!(ir.to_string(), before);
    }
}

#[test]
fn a_rule_that_never_ends_is_named() {
    fn swap(rw: &mut Rewriter, toy::Add { x, y }: toy::Add) -> Rewrite {
        rw.replace_with(toy::Add { x: y, y: x })
    }
    let mut ir = toy::parse(CALLS);
    let root = ir.root();
    assert!(
        Driver::new(rules![swap]).run(&mut ir, root).unwrap_err().message.ends_with("last by swap")
    );
}

#[test]
fn bad_pipelines_say_what_is_wrong() {
    for (pipeline, expected) in [
        ("builtin.module(cse", "cannot read"),
        ("cse)", "cannot read"),
        ("func.fun(cse)", "cannot read"),
        ("cse,nothing", "no pass 'nothing'"),
        ("cse{depth=1}", "no option 'depth'"),
        ("builtin.module(func.func(inline))", "cannot run on 'func.func'"),
    ] {
        let message = Pipeline::parse(&toy::registry(), pipeline).unwrap_err().to_string();
        assert!(message.contains(expected), "{pipeline}: {message}");
    }
}
