//! Subgraphs as functions and regions.

use rustc_hash::{FxHashMap, FxHashSet};
use tensorkiln_ir::dialects::func::{Func, Return};

use tensorkiln_ir::tensor::{Bytes, DType};
use tensorkiln_ir::{
    At, BlockId, Ir, Location, Op, OpDef, OpId, OpState, RegionId, Symbol, Type, Value,
};
use tensorkiln_tfl as tfl;
use tensorkiln_tfl::builtin::Builtin;
use tensorkiln_tfl::kernels::Release;

use super::{Purpose, ReadError, options, tensors};
use crate::control_edges::{self, Edge};
use crate::details::{self, FileDetails, GraphDetails, OpDetails, if_any};
use crate::flatbuffer::{Result, Table, corrupt, entry, unsupported};
use crate::schema::{blockwise, buffer, model, operator, operator_code, sub_graph, tensor};

const MAX_NESTING: usize = 32;

pub(super) struct Reader<'a> {
    pub(super) ir: Ir,
    pub(super) subgraphs: Vec<Table<'a>>,
    pub(super) details: FileDetails,
    pub(super) stated_runtime: Option<Release>,
    /// Those of each subgraph.
    pub(super) control_edges: Vec<Vec<Edge>>,
    pub(super) buffers: Vec<Table<'a>>,
    purpose: Purpose,
    codes: Vec<Table<'a>>,
    defs: FxHashMap<i32, &'static OpDef>,
    names: FxHashSet<String>,
    /// The subgraphs that an op holds or names, once that has been asked.
    called: Option<FxHashSet<i32>>,
    initializers: FxHashMap<i32, Symbol>,
    depth: usize,
    /// Subgraphs that share others could describe exponentially many ops and tensors.
    budget: usize,
}

/// A subgraph that is being read into a block.
pub(super) struct Scope<'a> {
    pub(super) block: BlockId,
    pub(super) tensors: Vec<Table<'a>>,
    pub(super) values: FxHashMap<i32, Value>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(root: Table<'a>, file_size: usize, purpose: Purpose) -> Result<Self> {
        let defs =
            tfl::DIALECT.op_defs().filter_map(|def| Some((def.get::<Builtin>()?.code as i32, def)));
        Ok(Self {
            ir: Ir::for_dialects([&tfl::DIALECT]),
            subgraphs: root.tables(model::SUBGRAPHS)?,
            details: FileDetails::default(),
            stated_runtime: None,
            control_edges: Vec::new(),
            purpose,
            buffers: root.tables(model::BUFFERS)?,
            codes: root.tables(model::OPERATOR_CODES)?,
            defs: defs.collect(),
            names: FxHashSet::default(),
            called: None,
            initializers: FxHashMap::default(),
            depth: 0,
            budget: file_size,
        })
    }

    /// Whether all that the file says must be understood.
    pub(super) fn is_strict(&self) -> bool {
        self.purpose != Purpose::Describing
    }

    /// Notes that the model runs without `what`, but that a new file would lose it.
    pub(super) fn cannot_write(&mut self, what: impl Into<String>) {
        self.details.unwritable.get_or_insert_with(|| what.into());
    }

    pub(super) fn buffer(&self, index: u32) -> Result<Bytes> {
        let Some(&stored) = self.buffers.get(index as usize).filter(|_| index > 0) else {
            return if index == 0 { Ok(Bytes::new()) } else { corrupt("a buffer is missing") };
        };
        match stored.number(buffer::OFFSET)? {
            0 | 1 => Ok(stored.bytes(buffer::DATA)?.unwrap_or_default()),
            offset => stored.span(offset, stored.number(buffer::SIZE)?),
        }
    }

    /// The entry of an op among the op codes, and the number that it holds.
    pub(super) fn code(&self, op: Table<'a>) -> Result<(Table<'a>, i32)> {
        let code = *entry(&self.codes, op.number::<u32>(operator::OPCODE_INDEX)?, "kind of op")?;
        let short = code.number::<i8>(operator_code::DEPRECATED_BUILTIN_CODE)?;
        Ok((code, code.number::<i32>(operator_code::BUILTIN_CODE)?.max(short.into())))
    }

    /// The kind of op with this `number`, and the options that `op` has as one.
    pub(super) fn kind(
        &self,
        number: i32,
        op: Table<'a>,
    ) -> Result<(&'static OpDef, &'static Builtin, Option<Table<'a>>)> {
        let found = self.defs.get(&number).and_then(|&def| Some((def, def.get::<Builtin>()?)));
        let (def, builtin) =
            found.ok_or_else(|| ReadError::Unsupported(format!("the op code {number}")))?;
        Ok((def, builtin, options::table(builtin, op)?))
    }

    /// Whether Vela has compiled the file for an Ethos-U.
    pub(super) fn is_from_vela(&self) -> bool {
        let is_npu = |code: &Table| {
            code.text(operator_code::CUSTOM_CODE).is_ok_and(|name| name == "ethos-u")
        };
        self.codes.iter().any(is_npu)
    }

    pub(super) fn is_called(&mut self, index: usize) -> Result<bool> {
        if self.called.is_none() {
            let mut called = FxHashSet::default();
            for graph in self.subgraphs.clone() {
                for op in self.spend(graph.tables(sub_graph::OPERATORS)?)? {
                    // An op of an unknown kind is refused where it is read.
                    if let Ok((_, builtin, stored)) = self.kind(self.code(op)?.1, op) {
                        called.extend(options::subgraphs(builtin, stored)?);
                    }
                }
            }
            self.called = Some(called);
        }
        Ok(index > 0 && self.called.as_ref().is_some_and(|called| called.contains(&(index as i32))))
    }

    pub(super) fn spend<T>(&mut self, items: Vec<T>) -> Result<Vec<T>> {
        let left = self.budget.checked_sub(items.len());
        self.budget = left.ok_or_else(|| {
            ReadError::Corrupt("its subgraphs repeat one another too often".into())
        })?;
        Ok(items)
    }

    pub(super) fn function(&mut self, index: usize) -> Result<OpId> {
        let stored = entry(&self.subgraphs, index, "subgraph")?.text(sub_graph::NAME)?;
        let mut name = if stored.is_empty() { "main".to_owned() } else { stored };
        while !self.names.insert(name.clone()) {
            name = format!("{name}_{index}");
        }
        let (function, block) = Func::append(&mut self.ir, &name, &[]);
        self.body(index as i32, block, None, |operands| Return { operands })?;
        Func::update_type(&mut self.ir, function);
        Ok(function)
    }

    pub(super) fn region(&mut self, index: i32, passed: Option<&[Value]>) -> Result<RegionId> {
        let (region, block) = self.ir.new_body(&[]);
        self.body(index, block, passed, |operands| tfl::Yield { operands })?;
        Ok(region)
    }

    /// Fills `block`, whose `end` takes the outputs. The inputs are `passed`, or else new arguments.
    fn body<T: Op>(
        &mut self,
        index: i32,
        block: BlockId,
        passed: Option<&[Value]>,
        end: fn(Vec<Value>) -> T,
    ) -> Result<()> {
        if self.depth == MAX_NESTING {
            return unsupported(format!("nesting subgraphs more than {MAX_NESTING} deep"));
        }
        let graph = *entry(&self.subgraphs, index, "subgraph")?;
        let mut scope = Scope {
            block,
            tensors: self.spend(graph.tables(sub_graph::TENSORS)?)?,
            values: FxHashMap::default(),
        };
        let is_region = T::def() == tfl::Yield::def();
        let mut inputs = Vec::new();
        for (at, input) in graph.list::<i32>(sub_graph::INPUTS)?.into_iter().enumerate() {
            let stored = *entry(&scope.tensors, input, "tensor")?;
            let value = match passed {
                Some(passed) => *entry(passed, at, "branch's operand")?,
                None => {
                    if self.is_strict() {
                        tensors::check_computed(stored)?;
                    }
                    inputs.push(tensors::details(stored, is_region)?);
                    let ty = tensors::ranked_type(stored)?;
                    self.ir.add_argument(block, ty, tensors::location(stored)?)
                }
            };
            scope.values.insert(input, value);
        }
        self.depth += 1;
        let ops = self.spend(graph.tables(sub_graph::OPERATORS)?)?;
        let ops = ops.into_iter().map(|op| self.op(&mut scope, op)).collect::<Result<Vec<_>>>()?;
        self.depth -= 1;
        let outputs = graph.list(sub_graph::OUTPUTS)?.into_iter();
        let outputs = outputs.map(|index| self.value(&mut scope, index)).collect::<Result<_>>()?;
        let end = self.ir.build(At::End(block), &Location::UNKNOWN, end(outputs), &[]);
        let details = GraphDetails {
            name: Some(graph.text(sub_graph::NAME)?).filter(|name| is_region && !name.is_empty()),
            inputs: if_any(inputs),
            debug_index: graph.scalar(sub_graph::DEBUG_INDEX)?.filter(|&index| index != -1),
        };
        details::set(&mut self.ir, end, details);
        let edges = self.control_edges.get(index as usize).cloned().unwrap_or_default();
        let awaited = control_edges::awaited(ops.len(), &self.spend(edges)?)?;
        match self.purpose {
            Purpose::Pinned => control_edges::pin(&mut self.ir, &ops, awaited),
            _ => control_edges::note(&mut self.ir, &ops, awaited),
        }
        Ok(())
    }

    /// The value of a tensor. One that no op gives is a constant, a state, or left out.
    pub(super) fn value(&mut self, scope: &mut Scope<'a>, index: i32) -> Result<Value> {
        if let Some(&value) = scope.values.get(&index) {
            return Ok(value);
        }
        let op = if index == -1 {
            let absent = OpState::of(tfl::NoValue { value: () }).returning(&[Type::none()]);
            self.ir.insert(At::End(scope.block), absent)
        } else {
            self.source(scope, *entry(&scope.tensors, index, "tensor")?)?
        };
        Ok(*scope.values.entry(index).or_insert(self.ir.result(op)))
    }

    /// Adds the op for a constant or a state.
    fn source(&mut self, scope: &Scope<'a>, stored: Table<'a>) -> Result<OpId> {
        let data = |stored: Table| {
            if self.is_strict() && stored.number::<u32>(tensor::EXTERNAL_BUFFER)? != 0 {
                let name = stored.text(tensor::NAME)?;
                return unsupported(format!("the external buffer of the tensor {name:?}"));
            }
            self.buffer(stored.number(tensor::BUFFER)?)
        };
        let with_scales = |blocks: Table<'a>| {
            let scales =
                *entry(&scope.tensors, blocks.number::<i32>(blockwise::SCALES)?, "tensor")?;
            match tensors::element_type(scales.number(tensor::TYPE)?)? {
                ty if ty.dtype() == Some(DType::F16) => Ok((blocks, data(scales)?)),
                ty => unsupported(format!("{ty} for the scales of blocks")),
            }
        };
        let read = |blocks| tensors::source(stored, data(stored)?, blocks, !self.is_strict());
        let state = match tensors::blockwise(stored)?.map(with_scales).transpose().and_then(read) {
            // Its integers can still be described.
            Err(ReadError::Unsupported(_)) if !self.is_strict() => read(None)?,
            state => state?,
        };
        let op = self.ir.insert(At::End(scope.block), state);
        let results = if_any(vec![tensors::details(stored, false)?]);
        details::set(&mut self.ir, op, OpDetails { results, ..OpDetails::default() });
        Ok(op)
    }

    pub(super) fn initializer(&mut self, index: i32) -> Result<Symbol> {
        if let Some(&known) = self.initializers.get(&index) {
            return Ok(known);
        }
        let function = self.function(index as usize)?;
        Func::make_private(&mut self.ir, function);
        Ok(*self
            .initializers
            .entry(index)
            .or_insert(self.ir.symbol(function).expect("a function has a name")))
    }
}
