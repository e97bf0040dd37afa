//! Text as people and other tools write it, right and wrong.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use tensorkiln_ir::text::{self, PrintOptions};

use crate::toy;

const SAMPLE: &str = r#"
#map = affine_map<(d0) -> (d0)>
!t = tensor<2xf32>
module @outer attributes {kept = #other.attr<[#map], "a > b"> : i8} {
  func.func private @declared(i32 {x.y}) -> (f32 {x.z = array<i1: true>})
  func.func @f(%x: !t loc("x")) -> !t { // A comment.
    cf.br ^first
  ^second:
    %a, %b:2 = "other.op"(%sum) <{p = 0x10 : ui8}> ({}, {
      "other.end"(%x) : (!t) -> ()
    }) : (!t) -> (!t, memref<?xf32, #map>, !quant.uniform<i8<-127:127>:f32:1, {0.5, 2.0:3}>)
    return %a : !t loc(#later)
  ^first:
    %c = arith.constant dense<[1, 0x7F800000]> : !t
    %sum = toy.add %x, %c : !t
    cf.br ^second
  }
}
#later = loc(fused<"m">["n"("f.py":3:4 to :9), callsite(unknown at "g")])
"#;

#[test]
fn the_sample_prints_in_its_normal_form() {
    let expected = r#"module @outer attributes {kept = #other.attr<[affine_map<(d0) -> (d0)>], "a > b"> : i8} {
  func.func private @declared(i32 {x.y}) -> (f32 {x.z = array<i1: true>})
  func.func @f(%arg0: tensor<2xf32>) -> tensor<2xf32> {
    cf.br ^bb2
  ^bb1:
    %0:3 = "other.op"(%2) <{p = 16 : ui8}> ({
    }, {
      "other.end"(%arg0) : (tensor<2xf32>) -> ()
    }) : (tensor<2xf32>) -> (tensor<2xf32>, memref<?xf32, affine_map<(d0) -> (d0)>>, !quant.uniform<i8<-127:127>:f32:1, {5.000000e-01, 2.000000e+00:3}>)
    return %0#0 : tensor<2xf32>
  ^bb2:
    %1 = arith.constant dense<[1.000000e+00, 0x7F800000]> : tensor<2xf32>
    %2 = toy.add %arg0, %1 : tensor<2xf32>
    cf.br ^bb1
  }
}
"#;
    let ir = toy::parse(SAMPLE);
    assert_eq!(ir.to_string(), expected);
    assert_eq!(
        toy::parse(&format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"))).to_string(),
        expected
    );

    let mut options = PrintOptions::default();
    options.locations = true;
    options.elide_above = Some(1);
    let printed = text::print(&ir, ir.root(), &options);
    assert!(printed.contains(r#"loc(fused<"m">["n"("f.py":3:4), callsite(unknown at "g")])"#));
    assert!(
        toy::parse(&printed).to_string().contains("dense_resource<__elided__> : tensor<2xf32>")
    );
}

#[test]
fn faults_name_their_place_and_cause() {
    let cases = [
        ("%y = toy.add %x, %z : i32 return", "2:18: %z is never defined"),
        ("%y = toy.add %x, %x : f32 return", "2:14: %x is used as f32, but is i32"),
        ("%x = toy.add %x, %x : i32 return", "2:1: %x is defined twice"),
        ("%y:2 = toy.add %x, %x : i32 return", "2:1: 2 results are named, but the op has 1"),
        (
            "%y = toy.add %y, %x : i32 return",
            "2:6: 'toy.add' op operand #0 does not dominate this use",
        ),
        (
            "%y = \"toy.add\"(%x) : (i32) -> i32 return",
            "'toy.add' op needs 2 operand(s), but has 1",
        ),
        ("%y = \"toy.tile\"(%x) : (i32) -> i32 return", "'toy.tile' op requires attribute 'times'"),
        (
            "%y = toy.tile %x times = true : (i32) -> i32 return",
            "needs attribute 'times' to be an array",
        ),
        ("%y = toy.add %x, %x : i32", "1:1: 'func.func' op has a block with no terminator"),
        ("return return", "'func.return' op must be the last op of its block"),
        ("return %x : i32", "returns [i32], but its function returns []"),
        ("call @g() : () -> () return", "finds no function @g"),
        ("cf.br ^nowhere", "2:7: ^nowhere is never defined"),
        ("toy.sub", "2:1: 'toy.sub' is not a known op"),
        ("arith.constant 256 : ui8", "2:16: 256 is not a value of ui8"),
        (
            "arith.constant dense<[1, 2]> : tensor<3xi8>",
            "this list has 2 items, but its type says 3",
        ),
        ("arith.constant dense<1> : tensor<?xi8>", "needs a static shape"),
        ("arith.constant dense<1> : tensor<9999999999x9999999999xi8>", "2:16: "),
        ("\"a.b\"() {s = \"open} : () -> ()", "no closing quote"),
        (
            "\"a.if\"()[^a, ^b] : () -> () ^a: %y = toy.add %x, %x : i32 cf.br ^b ^b: %z = toy.add %y, %y : i32 return",
            "operand #0 does not dominate this use",
        ),
    ];
    for (body, expected) in cases {
        let source = format!("func.func @f(%x: i32) {{\n{body}\n}}");
        let message = text::parse(&toy::registry(), "bad.mlir", &source).unwrap_err().to_string();
        assert!(
            message.starts_with("bad.mlir:") && message.contains(expected),
            "{body}\n{message}"
        );
    }
}

#[test]
fn unregistered_dialects_need_permission() {
    let registry = toy::registry().allowing_unregistered_dialects(false);
    let errors = text::parse(&registry, "-", "\"other.op\"() : () -> ()").unwrap_err();
    let error = &errors.as_slice()[0];
    assert_eq!(error.kind, tensorkiln_ir::ErrorKind::Unsupported);
    assert!(error.help.as_ref().unwrap().starts_with("`allow_unregistered_dialect`"), "{error}");
}

#[test]
fn endless_nesting_is_refused() {
    for opening in ["module {", "\"a.b\"() ({"] {
        let message =
            text::parse(&toy::registry(), "-", &opening.repeat(100_000)).unwrap_err().to_string();
        assert!(message.contains("nesting is limited"), "{message}");
    }
    for source in
        [format!("#a = {}", "[".repeat(100_000)), "module {} loc(#a)\n#a = loc(#a)".to_owned()]
    {
        assert!(
            text::parse(&toy::registry(), "-", &source)
                .unwrap_err()
                .to_string()
                .contains("nesting is limited")
        );
    }
}

proptest! {
    #[test]
    fn damaged_text_is_refused_with_a_place_or_round_trips(
        at: Index,
        cut in 0..4_usize,
        noise in select(vec!["", "\"", "<", ">", "{", "}", "(", "%", "^", "#", "!", "é", "-", "0x", "99999999999999999999", "\\", ":"]),
    ) {
        let at = at.index(SAMPLE.len() - cut);
        match text::parse(&toy::registry(), "-", &[&SAMPLE[..at], noise, &SAMPLE[at + cut..]].concat()) {
            Ok(ir) => prop_assert_eq!(toy::parse(&ir.to_string()).to_string(), ir.to_string()),
            Err(errors) => prop_assert!(!errors.as_slice()[0].location.to_string().is_empty()),
        }
    }
}

#[test]
fn an_attribute_may_have_the_name_of_an_operand() {
    let source = "func.func @f(%a: i32) { %0 = toy.add %a, %a {x = true} : i32 return }";
    assert!(toy::parse(source).to_string().contains("{x = true}"));
}
