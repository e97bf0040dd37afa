//! Which operators are known, and how each is read.

mod attention;
mod blockwise;
mod detection;
mod functions;
mod fused;
mod linear_attention;
mod plain;
mod quantized;
mod sequences;
mod upgrades;

use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::{Diagnostic, OpDef, Value};

use crate::binding::Binding;
use crate::builder::Builder;
use crate::graph::Importer;
use crate::node::Node;
use crate::{Result, branches, loops, proto, scans};

/// The opsets of the standard domain that are read.
const OPSETS: RangeInclusive<i64> = 7..=29;

const STANDARD: &str = "ai.onnx";
const MICROSOFT: &str = "com.microsoft";
const PREVIEW: &str = "ai.onnx.preview";

/// How the nodes of an operator become ops.
#[derive(Clone, Copy)]
pub(crate) enum Reader {
    /// Each is this op, once it is upgraded.
    Plain(&'static OpDef),
    /// It is made of other ops.
    Tensors(fn(&mut Builder, &mut Node) -> Result<Vec<Value>>),
    /// It holds graphs, needs a loop, or takes sequences.
    Any(fn(&mut Importer, &mut Node) -> Result<Vec<Binding>>),
}

/// Operators, each by its domain and its name.
type Table = &'static [(&'static str, &'static str, Reader)];

const CONTROL: Table = &[
    (STANDARD, "If", Reader::Any(branches::read_if)),
    (STANDARD, "Loop", Reader::Any(loops::read_loop)),
    (STANDARD, "Scan", Reader::Any(scans::read_scan)),
];

const TABLES: &[Table] = &[
    CONTROL,
    attention::TABLE,
    blockwise::TABLE,
    detection::TABLE,
    functions::TABLE,
    fused::TABLE,
    linear_attention::TABLE,
    quantized::TABLE,
    sequences::TABLE,
    upgrades::TABLE,
];

/// A later entry takes the place of an earlier one.
fn built_in() -> impl Iterator<Item = (&'static str, &'static str, Reader)> {
    let ops = tensorkiln_onnx::DIALECT
        .op_defs()
        .filter(|op| op.short_name().starts_with(char::is_uppercase));
    ops.map(|op| (STANDARD, op.short_name(), Reader::Plain(op)))
        .chain(TABLES.iter().copied().flatten().copied())
}

/// The domain and the name of each operator that is read, in alphabetical order.
pub fn supported_operators() -> Vec<(&'static str, &'static str)> {
    Vec::from_iter(std::collections::BTreeSet::from_iter(
        built_in().map(|(domain, name, _)| (domain, name)),
    ))
}

impl Reader {
    pub(crate) fn read(self, importer: &mut Importer, node: &mut Node) -> Result<Vec<Binding>> {
        let tensors = match self {
            Self::Any(read) => return read(importer, node),
            Self::Tensors(read) => read(&mut importer.b, node)?,
            Self::Plain(def) => {
                upgrades::apply(&mut importer.b, node)?;
                plain::build(&mut importer.b, node, def)?
            }
        };
        Ok(tensors.into_iter().map(Binding::Tensor).collect())
    }
}

pub(crate) enum Operator<'m> {
    BuiltIn(Reader),
    Function(&'m proto::Function),
}

/// The operators that one model may use.
pub(crate) struct Operators<'m> {
    built_in: FxHashMap<(&'m str, &'m str), Reader>,
    functions: FxHashMap<[&'m str; 3], &'m proto::Function>,
    /// Of all graphs and functions.
    pub(crate) node_count: usize,
}

impl<'m> Operators<'m> {
    pub(crate) fn of(model: &'m proto::Model) -> Result<Self> {
        let opsets =
            model.opsets.iter().chain(model.functions.iter().flat_map(|function| &function.opsets));
        let newest = opsets
            .filter(|opset| Self::domain(&opset.domain) == STANDARD)
            .map(|opset| opset.version)
            .max();
        if let Some(version) = newest.filter(|version| version > OPSETS.end()) {
            let error = Diagnostic::unsupported(format!(
                "the model has opset {version}, but the newest known is {}",
                OPSETS.end()
            ));
            return Err(error.help("export it for an older opset, or use a newer Tensorkiln"));
        }
        let key = |function: &'m proto::Function| {
            ([Self::domain(&function.domain), &*function.name, &*function.overload], function)
        };
        let bodies = model
            .functions
            .iter()
            .map(|function| &function.nodes)
            .chain(model.graph.iter().map(|graph| &graph.nodes));
        Ok(Self {
            built_in: built_in().map(|(domain, name, reader)| ((domain, name), reader)).collect(),
            functions: model.functions.iter().map(key).collect(),
            node_count: bodies.map(|nodes| count(nodes)).sum(),
        })
    }

    pub(crate) fn domain(name: &str) -> &str {
        if name.is_empty() { STANDARD } else { name }
    }

    /// The opset by which `node`, of a built-in operator, is to be read.
    pub(crate) fn version(opsets: &[proto::Opset], node: &proto::Node) -> Result<i64> {
        let domain = Self::domain(&node.domain);
        let version = opsets
            .iter()
            .filter(|opset| Self::domain(&opset.domain) == domain)
            .map(|opset| opset.version)
            .max();
        let error = match (domain, version) {
            // No later opset has changed `Not`, so tools give a model of it the first.
            (STANDARD, Some(version)) if OPSETS.contains(&version) || node.op_type == "Not" => {
                return Ok(version);
            }
            (STANDARD, Some(version)) => Diagnostic::unsupported(format!(
                "the model has opset {version}, but the oldest known is {}",
                OPSETS.start()
            ))
            .help("upgrade it with onnx.version_converter.convert_version"),
            (STANDARD, None) => {
                Diagnostic::unsupported("the model does not say which opset it has")
                    .help("download or export it again")
            }
            (_, None | Some(1)) => return Ok(1),
            (_, Some(version)) => Diagnostic::unsupported(format!(
                "the model has opset {version} of '{domain}', but the newest known is 1"
            )),
        };
        Err(error)
    }

    pub(crate) fn find(&self, node: &proto::Node) -> Option<Operator<'m>> {
        let domain = Self::domain(&node.domain);
        let function = self.functions.get(&[domain, &node.op_type, &node.overload]).copied();
        function.map(Operator::Function).or_else(|| {
            self.built_in.get(&(domain, &*node.op_type)).copied().map(Operator::BuiltIn)
        })
    }

    /// The domain, the operator and the name of each node with an unknown operator that `nodes` lead to.
    pub(crate) fn unknown(&self, nodes: &[&'m proto::Node]) -> Vec<[String; 3]> {
        let mut found = Vec::new();
        let mut called = FxHashSet::default();
        let mut pending = Vec::from_iter(nodes.iter().rev().copied());
        while let Some(node) = pending.pop() {
            match self.find(node) {
                Some(Operator::Function(function))
                    if called.insert(std::ptr::from_ref(function)) =>
                {
                    pending.extend(function.nodes.iter().rev())
                }
                Some(_) => {}
                None => found.push(
                    [Self::domain(&node.domain), &node.op_type, node.label()].map(str::to_owned),
                ),
            }
            pending.extend(node.graphs().flat_map(|graph| graph.nodes.iter().rev()));
        }
        found
    }
}

fn count(nodes: &[proto::Node]) -> usize {
    nodes.len()
        + nodes.iter().flat_map(proto::Node::graphs).map(|graph| count(&graph.nodes)).sum::<usize>()
}

/// What each family of operators needs.
mod prelude {
    pub(super) use tensorkiln_ir::tensor::DType;
    pub(super) use tensorkiln_ir::{Diagnostic, Op, Value};
    pub(super) use tensorkiln_onnx as onnx;

    pub(super) use super::Reader::Tensors;
    pub(super) use super::plain::{build, build_one};
    pub(super) use super::{STANDARD, Table};
    pub(super) use crate::Result;
    pub(super) use crate::builder::Builder;
    pub(super) use crate::node::Node;
}
