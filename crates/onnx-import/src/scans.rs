//! `Scan`, as a loop over the rows of its sequences.

use tensorkiln_ir::tensor::Dim;
use tensorkiln_ir::{Diagnostic, Value};
use tensorkiln_nn as nn;

use crate::binding::Binding;
use crate::graph::Importer;
use crate::loops::{Round, carried_and_rows};
use crate::node::Node;
use crate::{Result, proto};

/// Runs `body` on each row of `sequences`. It gives the carried values and the stacked results.
pub(crate) fn scan<'m>(
    importer: &mut Importer<'m>,
    first: Vec<Binding>,
    sequences: &[Value],
    mut body: impl FnMut(&mut Importer<'m>, Vec<Binding>, Vec<Value>) -> Result<Vec<Binding>>,
) -> Result<Vec<Binding>> {
    let lengths = sequences
        .iter()
        .map(|&sequence| importer.b.term(sequence).map(|like| like.dim(0).unwrap_or(Dim::UNKNOWN)));
    lengths.collect::<Result<Vec<_>>>()?.into_iter().try_fold(Dim::UNKNOWN, Dim::unify)?;
    let count = importer
        .b
        .size(*sequences.first().ok_or_else(|| Diagnostic::invalid("it needs a sequence"))?, 0)?;
    let length = first.len();
    importer.repeat(Some(count), None, first, &mut |importer, position, round| {
        let rows = sequences
            .iter()
            .map(|&sequence| importer.b.add(nn::Row { sequence, position }))
            .collect::<Result<_>>()?;
        let (carried, rows) = carried_and_rows(body(importer, round.carried, rows)?, length)?;
        Ok(Round { carried, rows, ..round })
    })
}

pub(crate) fn read_scan(importer: &mut Importer, node: &mut Node) -> Result<Vec<Binding>> {
    let is_batched = node.version < 9;
    let mut first = node.bindings(is_batched.into())?;
    let count = node.count("num_scan_inputs")? as usize;
    let split = first
        .len()
        .checked_sub(count)
        .ok_or_else(|| Diagnostic::invalid(format!("it has no {count} inputs to scan")))?;
    let mut list = |name| node.attr_or(name, Vec::<i64>::new());
    let inward = [
        list("scan_input_axes")?,
        list(if is_batched { "directions" } else { "scan_input_directions" })?,
    ];
    let outward = [list("scan_output_axes")?, list("scan_output_directions")?];
    let plan = Plan { graph: node.graph("body")?, inward, outward };
    if !is_batched {
        let sequences =
            first.split_off(split).iter().map(Binding::tensor).collect::<Result<Vec<_>>>()?;
        return plan.run(importer, node, first, sequences);
    }
    // Before opset 9, every input and output has a row for each scan of a batch.
    let batches = first.iter().map(Binding::tensor).collect::<Result<Vec<_>>>()?;
    scan(importer, Vec::new(), &batches, |importer, _, mut rows| {
        let sequences = rows.split_off(split);
        plan.run(importer, node, rows.into_iter().map(Binding::Tensor).collect(), sequences)
    })
}

/// The body of a `Scan`, with the axes and the directions of its sequences.
struct Plan<'a> {
    graph: &'a proto::Graph,
    inward: [Vec<i64>; 2],
    outward: [Vec<i64>; 2],
}

impl Plan<'_> {
    fn run(
        &self,
        importer: &mut Importer,
        node: &Node,
        first: Vec<Binding>,
        mut sequences: Vec<Value>,
    ) -> Result<Vec<Binding>> {
        const BACKWARDS: [i64; 3] = [-1, i64::MIN, -1];
        let entries = |lists: &[Vec<i64>; 2], at: usize| {
            lists.each_ref().map(|list| list.get(at).copied().unwrap_or(0))
        };
        for (at, sequence) in sequences.iter_mut().enumerate() {
            let [axis, direction] = entries(&self.inward, at);
            let rows = importer.b.move_axis(*sequence, axis, 0)?;
            *sequence = if direction == 0 { rows } else { importer.b.slice(rows, 0, BACKWARDS)? };
        }
        let length = first.len();
        let mut results = scan(importer, first, &sequences, |importer, carried, rows| {
            importer.subgraph(
                node.scope,
                self.graph,
                carried.into_iter().chain(rows.into_iter().map(Binding::Tensor)).collect(),
            )
        })?;
        for (at, stack) in results.iter_mut().skip(length).enumerate() {
            let [axis, direction] = entries(&self.outward, at);
            let rows = if direction == 0 {
                stack.tensor()?
            } else {
                importer.b.slice(stack.tensor()?, 0, BACKWARDS)?
            };
            *stack = Binding::Tensor(importer.b.move_axis(rows, 0, axis)?);
        }
        Ok(results)
    }
}
