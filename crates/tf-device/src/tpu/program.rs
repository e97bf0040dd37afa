//! The ops that compile a TPU computation when it is first run.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};
use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::tensor::{DType, Shape};
use tensorkiln_ir::text::{self, PrintOptions};
use tensorkiln_ir::{At, Attr, Diagnostic, Ir, OpId, OpState, SymbolTable, Type, Value, ValueMap};
use tensorkiln_tf_dialect as tf;
use tensorkiln_tf_dialect::devices::DEVICE;

use super::metadata::{self, FINGERPRINT};
use super::wire::Message;
use crate::builder::Builder;

/// The type of the key under which the runtime keeps a compiled program.
pub(super) fn key_type() -> Type {
    Type::tensor(Shape::of(&[3]), DType::String)
}

/// The text of a module that has `function` as its `main`, and all that this needs.
pub(super) fn serialize(
    ir: &Ir,
    module: OpId,
    symbols: &SymbolTable,
    function: OpId,
) -> Result<String, Diagnostic> {
    let mut program = Ir::new();
    let root = program.root();
    let versions = super::required::<Attr>(ir, module, tf::VERSIONS)?;
    program.attrs_mut(root).set(tf::VERSIONS, versions);
    program.attrs_mut(root).set("sym_name", Attr::from("module_unknown_graph"));
    let mut pending = vec![function];
    let mut seen = FxHashSet::default();
    while let Some(next) = pending.pop() {
        if seen.insert(next) {
            let copy =
                program.import(ir, next, At::End(program.root_body()), &mut ValueMap::default());
            Func::make_private(&mut program, copy);
            let named = ir
                .symbols_used_within(next)
                .into_iter()
                .filter_map(|symbol| symbols.lookup(symbol));
            for callee in named.filter(|&callee| ir.is::<Func>(callee)) {
                if callee == function
                    || ir.symbol(callee).is_some_and(|name| name.as_str() == "main")
                {
                    return Err(Diagnostic::unsupported(
                        "is part of a TPU program, and so cannot call its entry or @main",
                    )
                    .of(ir, next));
                }
                pending.push(callee);
            }
        }
    }
    let main = program.first_op(program.root_body()).expect("the function was copied first");
    program.attrs_mut(main).set("sym_name", Attr::from("main"));
    program.attrs_mut(main).remove("sym_visibility");
    let mut options = PrintOptions::default();
    options.locations = true;
    Ok(text::print(&program, root, &options))
}

/// A computation that is ready for the compiler.
pub(super) struct Program {
    pub(super) text: String,
    pub(super) metadata: Message,
    pub(super) cores: usize,
    pub(super) compiler: String,
}

impl Program {
    /// Compiles for the shapes of `inputs` and checks the outcome, which also replaces `reports`.
    /// It gives the key of each core's program.
    pub(super) fn compile(
        self,
        b: &mut Builder,
        inputs: &[Value],
        reports: &[OpId],
        as_text: bool,
    ) -> Vec<Value> {
        let is_open = |&input: &Value| b.ir.ty(input).shape().and_then(Shape::sizes).is_none();
        let open: Vec<Value> = inputs.iter().copied().filter(is_open).collect();
        let sizes = Type::tensor(Shape::of_rank(1), DType::I64);
        let dynamic_shapes =
            open.into_iter().map(|input| b.value(tf::Shape { input }, sizes)).collect();

        let message =
            self.metadata.with_number(FINGERPRINT, FxBuildHasher.hash_one(&self.text) as i64);
        let metadata =
            if as_text { message.to_text(metadata::SCHEMA).into() } else { message.encode() };
        let compile = tf::TpuCompileMlir {
            dynamic_shapes,
            mlir_module: self.text,
            metadata: Attr::String(metadata.into()),
        };
        let status = Type::scalar(DType::String);
        let launch = b.launch(
            &self.compiler,
            compile,
            &[vec![status], vec![key_type(); self.cores]].concat(),
        );

        // The graph may fetch a report by its name, which an identity keeps.
        let mut compilation_status = b.ir.result(launch);
        for &report in reports {
            let device =
                b.ir.attrs(report).get::<String>(DEVICE).filter(|device| !device.is_empty());
            let identity =
                b.insert(OpState::of(tf::Identity { input: compilation_status }), &[status]);
            b.ir.attrs_mut(identity).set(DEVICE, device.unwrap_or(self.compiler.clone()));
            b.ir.set_location(identity, b.ir.location(report).clone());
            b.ir.replace_uses(b.ir.result(report), b.ir.result(launch));
            compilation_status = b.ir.result(identity);
        }
        b.launch(&self.compiler, tf::TpuCompileSucceededAssert { compilation_status }, &[]);
        b.ir.results(launch)[1..].to_vec()
    }
}
