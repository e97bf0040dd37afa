//! The entry of the metadata that orders ops which share no tensor. In the IR, those are control nodes.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::{Diagnostic, Ir, OpId};
use tensorkiln_tfl::ControlNode;
use tensorkiln_tfl::builtin::Builtin;

use crate::ReadError;
use crate::details::{self, OpDetails};
use crate::flatbuffer::unsupported;

pub(crate) const ENTRY: &str = "model_control_dependencies";
const VERSION: usize = 1;

/// The positions of an operator and of one that waits for it.
pub(crate) type Edge = [usize; 2];
type Awaited = FxHashMap<OpId, Vec<OpId>>;

/// The program without control nodes, and the ops that each op waited for.
pub(crate) fn unpinned(ir: &Ir) -> Result<(Cow<'_, Ir>, Awaited), Diagnostic> {
    let mut plain = Cow::Borrowed(ir);
    let mut awaited = Awaited::default();
    for node in ir.walk(ir.root()) {
        let Some(op) = ControlNode::wrapped_op(ir, node) else { continue };
        if Builtin::of(ir, op).is_none() {
            return Err(Diagnostic::unsupported(
                "has control edges, but is not one of LiteRT's ops",
            )
            .of(ir, op));
        }
        let earlier = |&token| ControlNode::wrapped_op(ir, ir.defining_op(token)?);
        awaited.insert(op, ir.operands(node).iter().filter_map(earlier).collect());
    }
    if !awaited.is_empty() {
        ControlNode::unwrap_all(plain.to_mut(), ir.root());
    }
    Ok((plain, awaited))
}

/// For each of `count` ops that has an edge, the ops that it waits for.
pub(crate) fn awaited(count: usize, edges: &[Edge]) -> Result<Vec<Option<Vec<usize>>>, ReadError> {
    let mut awaited: Vec<Option<Vec<usize>>> = vec![None; count];
    for &[from, to] in edges {
        if from >= to || to >= count {
            return unsupported("a control edge that does not lead from an op to a later one");
        }
        awaited[from].get_or_insert_default();
        awaited[to].get_or_insert_default().push(from);
    }
    Ok(awaited)
}

/// Puts each of a subgraph's `ops` that has an edge into a control node.
pub(crate) fn pin(ir: &mut Ir, ops: &[OpId], awaited: Vec<Option<Vec<usize>>>) {
    let mut tokens = FxHashMap::default();
    for (at, earlier) in awaited.into_iter().enumerate() {
        if let Some(earlier) = earlier {
            let controls = earlier.iter().map(|from| tokens[from]).collect();
            tokens.insert(at, ControlNode::wrap(ir, ops[at], controls));
        }
    }
}

/// Notes the edges in the details of the `ops`, which passes need not know about.
pub(crate) fn note(ir: &mut Ir, ops: &[OpId], awaited: Vec<Option<Vec<usize>>>) {
    for ((&op, earlier), at) in ops.iter().zip(awaited).zip(0..) {
        let Some(earlier) = earlier else { continue };
        let awaits = Some(earlier.into_iter().map(|from| from as i32).collect());
        let details = OpDetails { position: Some(at), awaits, ..details::get(ir, op) };
        details::set(ir, op, details);
    }
}

/// Varints: the version, and then the edges of each subgraph, with each list after its length.
/// Positions are signed, which doubles them.
pub(crate) fn encode(subgraphs: &[&[Edge]]) -> Bytes {
    let mut numbers = vec![VERSION, subgraphs.len()];
    for edges in subgraphs {
        numbers.push(edges.len());
        numbers.extend(edges.iter().flatten().map(|position| position * 2));
    }
    let mut bytes = Vec::new();
    for mut number in numbers {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
    bytes.into()
}

pub(crate) fn decode(bytes: &[u8]) -> Option<Vec<Vec<Edge>>> {
    let mut varints = bytes.split_inclusive(|&byte| byte < 0x80);
    let mut next = || {
        let digits =
            varints.next().filter(|bytes| bytes.len() <= 5 && bytes[bytes.len() - 1] < 0x80)?;
        Some(digits.iter().rfold(0, |number, &byte| number << 7 | usize::from(byte & 0x7F)))
    };
    next().filter(|&version| version == VERSION)?;
    let position = |number: usize| number.is_multiple_of(2).then_some(number / 2);
    (0..next()?)
        .map(|_| (0..next()?).map(|_| Some([position(next()?)?, position(next()?)?])).collect())
        .collect()
}
