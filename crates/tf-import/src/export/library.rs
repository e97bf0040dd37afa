//! The functions of a GraphDef.

use bytes::Bytes;
use indexmap::{IndexMap, IndexSet};
use prost::Message;
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::{Diagnostic, Diagnostics, Ir, OpId, Symbol, SymbolTable, Type};

use super::attrs::data_type;
use super::body::Body;
use crate::proto::{ArgDef, FunctionDef, OpDef};
use crate::signatures;

/// With a position, these are the names of a function's arguments and results.
const ARGUMENT: &str = "arg";
pub(super) const RESULT: &str = "result";

/// The functions to write, each with its name in the file.
pub(super) struct Library(IndexMap<Symbol, (OpId, &'static str)>);

impl Library {
    pub(super) fn of(ir: &Ir, main: OpId) -> Result<Self, Diagnostic> {
        let symbols = SymbolTable::of(ir, ir.root());
        let others = Func::all_public(ir)
            .into_iter()
            .filter(|&function| function != main && ir.body(function).is_some());
        let mut needed: IndexSet<Symbol> = ir.symbols_used_within(main).into_iter().collect();
        needed.extend(others.filter_map(|function| ir.symbol(function)));

        let mut functions = IndexMap::new();
        let mut names = SymbolTable::default();
        while let Some(&symbol) = needed.get_index(functions.len()) {
            let missing = || ir.error(ir.root(), format!("lacks the function {symbol}"));
            let function = symbols.lookup(symbol).ok_or_else(missing)?;
            // A function's name is also a kind of node.
            let mut name = symbol.as_str().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            if name.is_empty() || signatures::of(&name).is_some() {
                name += "_function";
            }
            functions.insert(symbol, (function, names.fresh(&name).as_str()));
            needed.extend(ir.symbols_used_within(function));
        }
        Ok(Self(functions))
    }

    pub(super) fn name(&self, function: Symbol) -> Result<&'static str, Diagnostic> {
        self.0
            .get(&function)
            .map(|&(_, name)| name)
            .ok_or_else(|| Diagnostic::invalid(format!("{function} is missing")))
    }

    pub(super) fn encode(&self, ir: &Ir) -> Result<Vec<Bytes>, Diagnostics> {
        let written = self.0.values().map(|&(function, name)| self.function(ir, function, name));
        let mut functions: Vec<FunctionDef> = written.collect::<Result<_, _>>()?;

        // Whatever leads to a stateful function is stateful, or TensorFlow would fold or prune it.
        let mut callers = vec![Vec::new(); functions.len()];
        for (caller, &(function, _)) in self.0.values().enumerate() {
            let callees = ir.symbols_used_within(function);
            callees
                .iter()
                .filter_map(|callee| self.0.get_index_of(callee))
                .for_each(|callee| callers[callee].push(caller));
        }
        let mut pending: Vec<_> =
            (0..functions.len()).filter(|&at| functions[at].signature.is_stateful).collect();
        while let Some(stateful) = pending.pop() {
            functions[stateful].signature.is_stateful = true;
            pending.append(&mut callers[stateful]);
        }
        Ok(functions.into_iter().map(|function| function.encode_to_vec().into()).collect())
    }

    fn function(&self, ir: &Ir, function: OpId, name: &str) -> Result<FunctionDef, Diagnostics> {
        let mut body = Body::of(ir, function)?;
        let mut declare = |prefix, types: &[Type]| -> Result<Vec<ArgDef>, Diagnostic> {
            let argument = |(at, &ty)| {
                let r#type = data_type(ty)
                    .map_err(|why| why.context("cannot be written").of(ir, function))?;
                Ok(ArgDef {
                    name: body.names.fresh(&format!("{prefix}{at}")).into(),
                    r#type,
                    ..ArgDef::default()
                })
            };
            types.iter().enumerate().map(argument).collect()
        };
        let (inputs, outputs) = Func::signature(ir, function);
        let input_arg = declare(ARGUMENT, inputs)?;
        let output_arg = declare(RESULT, outputs)?;
        let arguments = ir.body(function).into_iter().flat_map(|entry| ir.arguments(entry));
        body.edges.extend(arguments.copied().zip(input_arg.iter().map(|input| input.name.clone())));

        let (node_def, is_stateful) = body.nodes(self, true)?;
        let ret = output_arg
            .iter()
            .map(|output| output.name.clone())
            .zip(body.edges_to(&body.results))
            .collect();
        let targets = body.waits_for(&body.targets);
        let control_output: Vec<String> =
            targets.iter().map(|edge| edge.trim_start_matches('^').into()).collect();
        let control_ret = control_output.iter().map(|node| (node.clone(), node.clone())).collect();
        let signature = OpDef {
            name: name.into(),
            input_arg,
            output_arg,
            control_output,
            is_stateful,
            attr: Vec::new(),
        };
        Ok(FunctionDef { signature, node_def, ret, attr: Vec::new(), control_ret })
    }
}
