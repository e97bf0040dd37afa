//! `If`.
//!
//! Exporters write a `squeeze` of an open size as a branch, whose two results differ in rank. The rest of the graph
//! takes only one of those, so each branch is tried out on it. A branch with which the model cannot run gives way to a
//! [guard](onnx::Guard), which fails as the source would.

use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{ErrorKind, OpId, OpState, Value};
use {tensorkiln_nn as nn, tensorkiln_onnx as onnx};

use crate::binding::{Binding, Form};
use crate::graph::{Importer, Scope};
use crate::node::Node;
use crate::{Result, proto};

fn branch<'a>(node: &Node<'a>, holds: bool) -> Result<&'a proto::Graph> {
    node.graph(if holds { "then_branch" } else { "else_branch" })
}

pub(crate) fn read_if(importer: &mut Importer, node: &mut Node) -> Result<Vec<Binding>> {
    let condition = importer.b.single(node.input(0)?, DType::Bool)?;
    if let Some(known) = importer.b.number(condition) {
        return importer.subgraph(node.scope, branch(node, known != 0.0)?, Vec::new());
    }
    let outer = importer.b.block;
    let bodies = [(); 2].map(|()| importer.b.ir.new_body(&[]));
    let [then, otherwise] = [0, 1].map(|at| {
        importer.b.block = bodies[at].1;
        importer.subgraph(node.scope, branch(node, at == 0)?, Vec::new())
    });
    let possible = [&then, &otherwise].map(|results| !importer.rules_out(results));
    let both = then.and_then(|then| {
        let results = [then, otherwise?];
        let forms = results[0]
            .iter()
            .map(|result| result.form(&importer.b.ir))
            .collect::<Result<Vec<_>>>()?;
        let forms = Form::all_joined(&importer.b.ir, &forms, &results[1])?;
        for ((_, block), results) in bodies.into_iter().zip(results) {
            importer.b.block = block;
            let operands = Form::all_values(&mut importer.b, &forms, &results)?;
            importer.b.place(OpState::of(nn::Yield { operands }));
        }
        Ok((Form::all_types(&forms)?, forms))
    });
    importer.b.block = outer;
    let (types, forms) = match both {
        Ok(found) => found,
        Err(error) => {
            bodies.into_iter().for_each(|(_, block)| importer.b.undo(block, None));
            return if possible[0] == possible[1] {
                Err(error)
            } else {
                assume(importer, node, condition, possible[0])
            };
        }
    };
    let op = nn::If { condition, then_region: bodies[0].0, else_region: bodies[1].0 };
    let op = importer.b.place(OpState::of(op).returning(&types));
    Ok(Form::bind(&forms, importer.b.ir.results(op)))
}

/// Reads the one branch that is taken if `condition` is as `expected`.
fn assume(
    importer: &mut Importer,
    node: &Node,
    condition: Value,
    expected: bool,
) -> Result<Vec<Binding>> {
    let mut results = importer.subgraph(node.scope, branch(node, expected)?, Vec::new())?;
    for result in &mut results {
        let values = match result {
            Binding::Tensor(value) => std::slice::from_mut(value),
            Binding::Items(items) => items,
            Binding::List(list) => std::slice::from_mut(&mut list.rows),
            Binding::Nothing => continue,
        };
        for x in values {
            *x = importer.b.add(onnx::Guard { x: *x, condition, expected })?;
        }
    }
    Ok(results)
}

impl Importer<'_> {
    /// Whether `read` failed in a way that shows that the graph cannot run on any inputs.
    fn rules_out<T>(&self, read: &Result<T>) -> bool {
        !self.has_lost_weights && read.as_ref().is_err_and(|error| error.kind == ErrorKind::Invalid)
    }

    /// Whether `node`, which has just been read, is an `If` whose branches give different ranks, and there is budget to
    /// try each.
    pub(crate) fn loses_a_rank(&self, scope: &Scope, node: &proto::Node) -> bool {
        let ir = &self.b.ir;
        let rank = |value| ir.ty(value).shape()?.rank();
        let has_two = |name: &String| {
            let result =
                scope.get(name).ok()?.tensor().ok().filter(|&result| rank(result).is_none())?;
            let op = ir.defining_op(result)?;
            let [sources, _] =
                ir.flow_of(op, ir.results(op).iter().position(|&own| own == result)?)?;
            Some(ir.is::<nn::If>(op) && sources.into_iter().all(|source| rank(source).is_some()))
        };
        node.op_type == "If"
            && self.trials > 0
            && self.has_room_to_nest()
            && node.outputs.iter().any(|name| has_two(name) == Some(true))
    }

    /// Backtracks to `mark`, and reads `nodes` again with each branch of the first, which is an `If`. If the rest of the
    /// graph rules one out, the other is kept.
    pub(crate) fn try_branches<'a>(
        &mut self,
        scope: &mut Scope<'a>,
        nodes: &[&'a proto::Node],
        mark: Option<OpId>,
    ) -> Result<()> {
        self.trials -= 1;
        let mut attempt = |this: &mut Self, expected: Option<bool>| {
            this.b.undo(this.b.block, mark);
            this.read(scope, nodes[0], |this, scope| {
                let mut node = this.open(scope, nodes[0])?;
                let Some(expected) = expected else { return read_if(this, &mut node) };
                let condition = node.input(0)?;
                assume(this, &node, condition, expected)
            })?;
            this.nested(|this| this.run(scope, &nodes[1..]))
        };
        let otherwise = attempt(self, Some(false));
        let then = attempt(self, Some(true));
        match (self.rules_out(&then), self.rules_out(&otherwise)) {
            (_, true) => then,
            (true, false) => attempt(self, Some(false)),
            (false, false) => attempt(self, None),
        }
    }
}
