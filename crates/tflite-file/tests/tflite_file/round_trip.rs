//! What a file keeps of control nodes and of the ranges of weights.

use std::io::Cursor;

use proptest::prelude::*;
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::{Ir, OpId, Registry, text};
use tensorkiln_tfl::{ControlNode, DIALECT, PseudoQconst};
use tensorkiln_tflite_file::{Layout, read, read_pinned};

pub(crate) fn parse(source: &str) -> Ir {
    text::parse(&Registry::new().with_dialect(&DIALECT), "-", source).unwrap()
}

pub(crate) fn write(ir: &Ir) -> Bytes {
    let mut file = Cursor::new(Vec::new());
    Layout::of(ir).unwrap().write(&mut file).unwrap();
    file.into_inner().into()
}

/// A chain of ops, of which each is in a node that waits for the listed ones.
fn chain(awaited: &[Vec<usize>]) -> Ir {
    let mut source = "!f = tensor<2xf32>\nfunc.func @main(%v0: !f) -> !f {\n".to_owned();
    for (at, earlier) in awaited.iter().enumerate() {
        let tokens: Vec<_> = earlier.iter().map(|index| format!("%t{index}")).collect();
        let tokens = tokens.join(", ");
        let next = at + 1;
        source += &format!(
            "%v{next}, %t{at} = tfl.control_node({tokens}) controls \"tfl.abs\"(%v{at}) : (!f) -> !f\n"
        );
    }
    parse(&format!("{source}return %v{} : !f }}", awaited.len()))
}

/// For each op of a chain, the ops that it waits for.
fn edges(ir: &Ir) -> Vec<Vec<usize>> {
    let mut ops: Vec<OpId> =
        ir.ops(ir.body(ir.first_op(ir.root_body()).unwrap()).unwrap()).collect();
    ops.pop();
    let position =
        |&token: &_| ops.iter().position(|&op| ir.defining_op(token) == Some(op)).unwrap();
    let awaited = |&op: &OpId| ir.get(op).map_or(Vec::new(), |node: ControlNode| node.controls);
    ops.iter().map(|op| awaited(op).iter().map(position).collect()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]
    #[test]
    fn control_edges_come_back(picks in prop::collection::vec(prop::collection::vec(any::<usize>(), 0..3), 1..150)) {
        let earlier = |(at, picks): (usize, Vec<usize>)| picks.iter().filter_map(|pick| pick.checked_rem(at)).collect();
        let awaited: Vec<Vec<usize>> = picks.into_iter().enumerate().map(earlier).collect();
        let file = write(&chain(&awaited));
        prop_assert_eq!(edges(&read_pinned(&file).unwrap()), awaited);
        prop_assert!(!read(&file).unwrap().to_string().contains("control_node"));
    }
}

#[test]
fn damaged_control_edges_are_refused() {
    let file = write(&chain(&[vec![], vec![], vec![0]]));
    // The length of the buffer, the version, one subgraph, one edge, and its doubled ends.
    let entry = [5, 0, 0, 0, 1, 1, 1, 0, 4];
    let start = file.windows(entry.len()).position(|window| window == entry).unwrap();
    for (at, byte) in [(4, 2), (5, 2), (7, 4), (8, 6), (8, 3), (8, 0x84)] {
        let mut damaged = file.to_vec();
        damaged[start + at] = byte;
        assert!(read_pinned(&damaged.into()).unwrap_err().to_string().contains("control edge"));
    }
}

#[test]
fn only_weights_that_avoid_the_least_integer_are_read_as_narrow() {
    for (values, second, least) in [
        ("[[-127, 127]]", "%x", &[-127][..]),
        ("[[-127, 127]]", "%w", &[-127, -128]),
        ("[[-128, 127]]", "%w", &[-128]),
    ] {
        let ir = read(&write(&parse(&format!(
            r#"!q = tensor<1x2x!quant.uniform<i8:f32, 0.5>>
            !y = tensor<1x1x!quant.uniform<i8:f32, 0.5>>
            func.func @main(%x: !q) -> !y {{
                %w = "tfl.pseudo_qconst"() {{qtype = !q, value = dense<{values}> : tensor<1x2xi8>}} : () -> !q
                %none = "tfl.no_value"() {{value}} : () -> none
                %0 = tfl.add %x, {second} {{fused_activation_function = "NONE"}} : !q
                %1 = "tfl.fully_connected"(%0, %w, %none) {{fused_activation_function = "NONE",
                    keep_num_dims = false, weights_format = "DEFAULT"}} : (!q, !q, none) -> !y
                return %1 : !y
            }}"#
        ))))
        .unwrap();
        let constants = ir.walk(ir.root()).into_iter().filter_map(|op| ir.get::<PseudoQconst>(op));
        let found: Vec<_> = constants
            .map(|constant| constant.qtype.quantization().unwrap().storage.range.0)
            .collect();
        assert_eq!(found, least, "{ir}");
    }
}
