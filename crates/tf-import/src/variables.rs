//! Finds each variable's value by tracing the model's own restore op to a checkpoint key. Each way
//! of saving names its keys differently, so the names of variables would not tell.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tensorkiln_ir::{At, Attr, Dense, Ir, Location, Symbol, Type};
use tensorkiln_tf_dialect::saved_model::{GlobalTensor, RESIZABLE};

use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::initializer;
use crate::nodes::{Edge, Library, Nodes};
use crate::proto::{AttrKind, MetaGraphDef, NodeDef};
use crate::tensors::{constant, shape};

/// Restore functions nest two or three deep. A limit also ends recursion.
const MAX_CALL_DEPTH: usize = 4;

/// Words in the names of the ops that update a variable, or pass it to code that may.
const MAY_WRITE: [&str; 7] = ["Assign", "Scatter", "Apply", "CountUp", "If", "While", "Case"];

/// Where a value is in the checkpoint: its key, and which part of it.
#[derive(Clone, PartialEq)]
struct Source {
    key: Bytes,
    slice: Bytes,
}

/// Two nodes are the same variable if they have the same name in the same container.
#[derive(Clone, PartialEq, Eq, Hash)]
struct VariableId(Bytes, Bytes);

impl VariableId {
    fn of(node: &NodeDef) -> Self {
        Self(node.bytes("container").cloned().unwrap_or_default(), node.shared_name())
    }
}

/// The writes to variables that running some op leads to. A write has no source if its value is
/// computed.
type Writes = Vec<(VariableId, Option<Source>)>;

pub(crate) struct Variables {
    prefix: PathBuf,
    sources: FxHashMap<VariableId, Option<Source>>,
    /// Opened when first needed, since a model without variables need not have one.
    checkpoint: Option<Checkpoint>,
    globals: FxHashMap<VariableId, (Symbol, Type)>,
}

impl Variables {
    pub(crate) fn trace(
        folder: &Path,
        model: &MetaGraphDef,
        nodes: &Nodes<'_>,
        library: &Library,
    ) -> Result<Self> {
        let writes_of = |roots: Vec<&str>| {
            let run = nodes.reachable(roots.into_iter().map(Edge::parse), |_| false);
            Scope { nodes, arguments: FxHashMap::default(), library, depth: 0 }.writes(&run)
        };
        let mut sources = FxHashMap::default();
        for (variable, source) in writes_of(vec![&model.saver_def.restore_op_name])? {
            // Of two different writes, either might come last.
            let is_agreed = sources.get(&variable).is_none_or(|known| *known == source);
            sources.insert(variable, source.filter(|_| is_agreed));
        }
        // Loading ends with these ops, so what they write overrides the checkpoint.
        for (variable, _) in writes_of(initializer::roots(model))? {
            sources.remove(&variable);
        }
        Ok(Self {
            prefix: folder.join("variables/variables"),
            sources,
            checkpoint: None,
            globals: FxHashMap::default(),
        })
    }

    /// The global tensor for a variable node, and its type. It is added to `ir` when first asked
    /// for. `None` if the value is not stored.
    pub(crate) fn bind(
        &mut self,
        ir: &mut Ir,
        node: &NodeDef,
    ) -> Result<Option<(Symbol, Type)>, Error> {
        let id = VariableId::of(node);
        if let Some(&global) = self.globals.get(&id) {
            return Ok(Some(global));
        }
        let Some(Some(source)) = self.sources.get(&id) else { return Ok(None) };
        let checkpoint = match &mut self.checkpoint {
            Some(open) => open,
            closed => closed.insert(Checkpoint::open(&self.prefix)?),
        };
        let Some(tensor) = checkpoint.read(&source.key, &source.slice)? else { return Ok(None) };
        let value = Dense::from(tensor);
        let sym_name = format!("variables/{}", node.name);
        let global = (Symbol::new(&sym_name), value.ty());
        let op = GlobalTensor {
            sym_name,
            ty: value.ty(),
            value: Some(Attr::Dense(value)),
            is_mutable: Some(()),
        };
        let op = ir.build(At::End(ir.root_body()), &Location::named(&node.name), op, &[]);
        if matches!(node.get("shape"), Some(AttrKind::Shape(stated)) if shape(stated).sizes().is_none())
        {
            ir.attrs_mut(op).set(RESIZABLE, true);
        }
        self.globals.insert(id, global);
        Ok(Some(global))
    }

    /// Checks the stored bytes of every variable that was bound, while `work` is done.
    pub(crate) fn verify_checksums_beside<T>(&self, work: impl FnOnce() -> T) -> Result<T, Error> {
        match &self.checkpoint {
            Some(checkpoint) => checkpoint.verify_checksums_beside(work),
            None => Ok(work()),
        }
    }
}

/// The main graph, or a function with the variables that it was called with.
struct Scope<'a> {
    nodes: &'a Nodes<'a>,
    arguments: FxHashMap<&'a str, VariableId>,
    library: &'a Library,
    depth: usize,
}

impl<'a> Scope<'a> {
    fn writes(&self, run: &[&'a NodeDef]) -> Result<Writes> {
        let mut writes = Writes::new();
        let mut restores = FxHashMap::default();
        for node in run {
            let mut data = node.edges().filter(|edge| !edge.is_control);
            if let Some(callee) =
                node.callee().or(Some(node.op.as_str()).filter(|op| self.library.contains(op)))
            {
                writes.extend(
                    self.writes_of_call(callee, data.map(|edge| self.variable(edge)).collect())?,
                );
            } else if matches!(node.op.as_str(), "Assign" | "AssignVariableOp") {
                let variable = data.next().and_then(|target| self.variable(target));
                let source = data.next().and_then(|value| self.source(value, &mut restores));
                writes.extend(variable.map(|variable| (variable, source)));
            } else if MAY_WRITE.iter().any(|word| node.op.contains(word)) {
                writes.extend(data.filter_map(|edge| Some((self.variable(edge)?, None))));
            }
        }
        Ok(writes)
    }

    fn writes_of_call(&self, callee: &str, passed: Vec<Option<VariableId>>) -> Result<Writes> {
        if self.depth == MAX_CALL_DEPTH || passed.iter().all(Option::is_none) {
            return Ok(passed.into_iter().flatten().map(|variable| (variable, None)).collect());
        }
        let function = self.library.decode(callee)?;
        let parameters = function.signature.input_arg.iter().zip(passed);
        let arguments = parameters
            .filter_map(|(parameter, variable)| Some((parameter.name.as_str(), variable?)))
            .collect();
        let nodes = &Nodes::new(&function.node_def)?;
        Scope { nodes, arguments, library: self.library, depth: self.depth + 1 }
            .writes(&function.node_def.iter().collect::<Vec<_>>())
    }

    /// Where the value of `edge` starts, before any `Identity`.
    fn origin(&self, edge: Edge<'a>) -> Edge<'a> {
        let before = |edge: &Edge<'a>| {
            self.nodes.get(edge.node).filter(|node| node.kind() == "Identity")?.edges().next()
        };
        std::iter::successors(Some(edge), before).take(self.nodes.len() + 1).last().unwrap_or(edge)
    }

    fn variable(&self, edge: Edge<'a>) -> Option<VariableId> {
        let origin = self.origin(edge).node;
        let node = self.nodes.get(origin).filter(|node| node.is_variable());
        self.arguments.get(origin).cloned().or(node.map(VariableId::of))
    }

    /// `restores` remembers what each restore op reads, since one may read thousands of variables.
    fn source(
        &self,
        edge: Edge<'a>,
        restores: &mut FxHashMap<&'a str, Vec<Source>>,
    ) -> Option<Source> {
        let origin = self.origin(edge);
        let restore = self.nodes.get(origin.node).filter(|node| node.op == "RestoreV2")?;
        let sources = restores.entry(origin.node).or_insert_with(|| {
            let strings = |input| self.strings(restore.edges().nth(input)?);
            let pairs =
                strings(1).unwrap_or_default().into_iter().zip(strings(2).unwrap_or_default());
            pairs.map(|(key, slice)| Source { key, slice }).collect()
        });
        sources.get(origin.index).cloned()
    }

    fn strings(&self, edge: Edge<'a>) -> Option<Vec<Bytes>> {
        const MAX_VARIABLES: usize = 1 << 24;
        let AttrKind::Tensor(encoded) = self.nodes.get(self.origin(edge).node)?.get("value")?
        else {
            return None;
        };
        let Ok(Attr::Dense(dense)) = constant(encoded) else { return None };
        Some(dense.tensor()).filter(|tensor| tensor.len() <= MAX_VARIABLES)?.to_strings()
    }
}
