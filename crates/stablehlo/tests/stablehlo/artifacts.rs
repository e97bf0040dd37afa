//! Round trips through text and portable artifacts, and damaged artifacts.

use proptest::prelude::*;
use tensorkiln_ir::{Diagnostics, Ir, bytecode};
use tensorkiln_stablehlo::vhlo::{self, Version};

use crate::{parse, registry, run};

/// Has regions, a call, and attributes of most kinds.
const PROGRAM: &str = r#"
func.func @main(%x: tensor<4xf32>) -> (tensor<f32>, tensor<2xf32>) {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %limit = stablehlo.constant dense<100.0> : tensor<f32>
  %sum = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
  %doubled = stablehlo.while(%it = %sum) : tensor<f32> cond {
    %small = stablehlo.compare LT, %it, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %small : tensor<i1>
  } do {
    %next = func.call @twice(%it) : (tensor<f32>) -> tensor<f32>
    stablehlo.return %next : tensor<f32>
  }
  %matrix = stablehlo.reshape %x : (tensor<4xf32>) -> tensor<2x2xf32>
  %odd = stablehlo.slice %x [1:4:2] : (tensor<4xf32>) -> tensor<2xf32>
  %product = stablehlo.dot_general %matrix, %odd, contracting_dims = [1] x [0]
    : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2xf32>
  return %doubled, %product : tensor<f32>, tensor<2xf32>
}
func.func private @twice(%x: tensor<f32>) -> tensor<f32> {
  %y = stablehlo.add %x, %x : tensor<f32>
  return %y : tensor<f32>
}"#;

fn artifact(version: &str) -> Vec<u8> {
    let version: Version = version.parse().unwrap();
    let mut bytes = Vec::new();
    vhlo::encode(&parse(PROGRAM).unwrap(), version).unwrap().write(&mut bytes).unwrap();
    bytes
}

fn read(bytes: Vec<u8>) -> Result<Ir, Diagnostics> {
    bytecode::read(&registry(), bytes.into())
}

#[test]
fn every_version_reads_back() {
    let early = (9..=20).map(|minor| format!("0.{minor}.0"));
    for version in early.chain((0..=20).map(|minor| format!("1.{minor}.0"))) {
        let ir = read(artifact(&version)).unwrap();
        assert_eq!(run(&ir, &[1.0, 2.0, 3.0, 4.0]), [160.0, 10.0, 22.0], "{version}");
    }
}

#[test]
fn text_prints_as_it_parses() {
    let printed = parse(PROGRAM).unwrap().to_string();
    assert_eq!(parse(&printed).unwrap().to_string(), printed);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..Default::default() })]

    /// Whatever is still read has passed the verifier, and so prints and parses.
    #[test]
    fn damage_is_an_error_or_another_program(at: prop::sample::Index, byte: u8) {
        let mut bytes = artifact("1.10.0");
        let at = at.index(bytes.len());
        prop_assert!(read(bytes[..at].to_vec()).is_err());
        bytes[at] = byte;
        if let Ok(ir) = read(bytes) {
            prop_assert!(parse(&ir.to_string()).is_ok(), "{ir}");
        }
    }
}
