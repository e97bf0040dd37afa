//! The nodes of a graph or function, and the edges that their `input` strings spell.

use prost::Message;
use rustc_hash::FxHashMap;

use crate::error::{Cause, Result};
use crate::proto::{FunctionDef, FunctionHeader, GraphDef, NodeDef, OpDef};

/// A reference to an output: `node`, `node:1`, or in a function `node:name:1`. As `^node`, it is
/// a control dependency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Edge<'a> {
    pub(crate) node: &'a str,
    pub(crate) output: Option<&'a str>,
    pub(crate) index: usize,
    pub(crate) is_control: bool,
}

impl<'a> Edge<'a> {
    pub(crate) fn parse(text: &'a str) -> Self {
        if let Some(node) = text.strip_prefix('^') {
            return Self::control(node);
        }
        let numbered =
            text.rsplit_once(':').and_then(|(rest, index)| Some((rest, index.parse().ok()?)));
        let (rest, index) = numbered.unwrap_or((text, 0));
        let (node, output) =
            rest.split_once(':').map_or((rest, None), |(node, output)| (node, Some(output)));
        Self { node, output, index, is_control: false }
    }

    pub(crate) fn control(node: &'a str) -> Self {
        Self { node, output: None, index: 0, is_control: true }
    }
}

impl NodeDef {
    pub(crate) fn edges(&self) -> impl DoubleEndedIterator<Item = Edge<'_>> {
        self.input.iter().map(|input| Edge::parse(input))
    }

    /// The kind of op. TF1's `Ref` variants differ only in passing a variable on unread, and
    /// stateless control flow only by an attribute.
    pub(crate) fn kind(&self) -> &str {
        match self.op.strip_prefix("Ref") {
            Some(
                plain @ ("Identity" | "Switch" | "Merge" | "Enter" | "Exit" | "NextIteration"),
            ) => plain,
            _ => match self.op.strip_prefix("Stateless") {
                Some(plain @ ("If" | "Case" | "While")) => plain,
                _ => &self.op,
            },
        }
    }

    pub(crate) fn is_variable(&self) -> bool {
        matches!(self.op.as_str(), "VarHandleOp" | "VariableV2" | "Variable")
    }
}

/// Nodes by name.
pub(crate) struct Nodes<'a>(FxHashMap<&'a str, &'a NodeDef>);

impl<'a> Nodes<'a> {
    pub(crate) fn new(nodes: &'a [NodeDef]) -> Result<Self> {
        let mut by_name = FxHashMap::with_capacity_and_hasher(nodes.len(), Default::default());
        match nodes.iter().find(|node| by_name.insert(node.name.as_str(), *node).is_some()) {
            Some(twin) => Err(Cause::node(&twin.name, "is defined twice")),
            None => Ok(Self(by_name)),
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a NodeDef> {
        self.0.get(name).copied()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The nodes that `roots` depend on, and themselves. The search stops at `is_boundary`.
    pub(crate) fn reachable<'e>(
        &'e self,
        roots: impl IntoIterator<Item = Edge<'e>>,
        is_boundary: impl Fn(Edge<'e>) -> bool,
    ) -> Vec<&'a NodeDef> {
        let mut pending: Vec<Edge> = roots.into_iter().collect();
        let mut found = indexmap::IndexMap::<&str, &NodeDef, rustc_hash::FxBuildHasher>::default();
        while let Some(edge) = pending.pop() {
            if let Some(node) = self.get(edge.node).filter(|_| !is_boundary(edge))
                && found.insert(edge.node, node).is_none()
            {
                pending.extend(node.edges().rev());
            }
        }
        found.into_values().collect()
    }
}

/// The functions of a graph by name, still encoded.
pub(crate) struct Library(FxHashMap<String, bytes::Bytes>);

impl Library {
    pub(crate) fn of(graph: &GraphDef) -> Result<Self> {
        let named = |encoded: &bytes::Bytes| {
            Ok((FunctionHeader::decode(encoded.clone())?.signature.name, encoded.clone()))
        };
        graph.library.function.iter().map(named).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub(crate) fn decode(&self, name: &str) -> Result<FunctionDef> {
        let encoded = self
            .0
            .get(name)
            .ok_or_else(|| Cause::corrupt(format!("the function {name:?} is missing")))?;
        Ok(FunctionDef::decode(encoded.clone())?)
    }
}

impl OpDef {
    /// An op that takes a TF1 variable by reference writes to it without being marked stateful.
    pub(crate) fn is_stateless(&self) -> bool {
        !self.is_stateful && !self.input_arg.iter().any(|input| input.is_ref)
    }
}
