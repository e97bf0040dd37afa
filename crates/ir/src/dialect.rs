//! Dialects, and the registry of those that an application uses.

use std::sync::OnceLock;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use crate::bytecode::Codec;
use crate::dialects::func::{EntryAttrs, ResultNameHook};
use crate::op::OpList;
use crate::pass::Pass;
use crate::rewrite::Rule;
use crate::tensor::{self, Term};
use crate::text::{ParseResult, Parser};
use crate::{
    Attr, Dense, Diagnostic, Ir, OpDef, OpId, OpState, Type, Value, Verifier, dialects, transforms,
};

/// Parses what follows `!dialect.` or `#dialect.` and the given mnemonic. `None`, for a mnemonic
/// that the dialect does not know, keeps the text as an opaque type or attribute.
pub(crate) type ParseHook<T> = fn(&mut Parser<'_>, &str) -> ParseResult<Option<T>>;

/// See [`Ir::run_kernel`].
pub(crate) type KernelHook = fn(&Ir, OpId, &[Option<Term>]) -> Option<tensor::Result<Vec<Term>>>;

/// A family of ops, types, attributes and passes. Write one as a `static` that ends in
/// `..Dialect::named("name")`, so that it keeps compiling when hooks are added.
pub struct Dialect {
    /// The prefix of its ops' names.
    pub name: &'static str,
    /// Its ops, a list per family.
    pub ops: &'static [OpList],
    /// The passes that need only this dialect.
    pub passes: &'static [&'static Pass],
    /// Whether ops that it does not declare are accepted too.
    pub allows_undeclared_ops: bool,
    /// Whether its ops stay valid when an operand gets a more specific type, such as a static
    /// shape. If not, shape inference inserts a cast.
    pub accepts_refined_operands: bool,
    /// Parses its types.
    pub parse_type: ParseHook<Type>,
    /// Parses its attributes.
    pub parse_attr: ParseHook<Attr>,
    /// Its encodings in bytecode, if it has any.
    pub bytecode: Option<&'static Codec>,
    /// Rules that all its ops follow, checked after each op's own [`Verify`](crate::Verify).
    pub verify: fn(&Verifier<'_>, OpId) -> Result<(), String>,
    /// Builds the constant op that replaces one of its ops after folding.
    pub constant: fn(Dense) -> OpState,
    /// Builds the op that casts a value to a compatible type, if the dialect has one.
    pub cast: Option<fn(Value) -> OpState>,
    /// The fallback of shape inference, for an op that has no definition or whose definition needs
    /// operands that are not known.
    pub result_types: fn(&Ir, OpId) -> Option<Vec<Type>>,
    /// The rules that `canonicalize` applies.
    pub canonical_rules: fn() -> Vec<Rule>,
    /// Its reference kernels, which take precedence over its ops' definitions. See
    /// [`Ir::run_kernel`].
    pub kernels: Option<KernelHook>,
    /// The attributes in which its framework stores the names of entry points, if it has any.
    pub entry_attrs: Option<EntryAttrs>,
    /// Reads the name that its exporter records in the attributes of a function's result.
    pub result_name: Option<ResultNameHook>,
}

impl Dialect {
    /// A dialect that has nothing but a name.
    pub const fn named(name: &'static str) -> Self {
        Self {
            name,
            ops: &[],
            passes: &[],
            allows_undeclared_ops: false,
            accepts_refined_operands: false,
            parse_type: |_, _| Ok(None),
            parse_attr: |_, _| Ok(None),
            bytecode: None,
            verify: |_, _| Ok(()),
            constant: dialects::arith::constant,
            cast: None,
            result_types: |_, _| None,
            canonical_rules: Vec::new,
            kernels: None,
            entry_attrs: None,
            result_name: None,
        }
    }

    /// Every op that it declares.
    pub fn op_defs(&self) -> impl Iterator<Item = &'static OpDef> + use<> {
        self.ops.iter().flat_map(|family| family.iter().map(|def| def()))
    }

    /// The kind of an op of this dialect that no struct declares, by its full name.
    pub fn undeclared_op(&'static self, name: &str) -> &'static OpDef {
        OpDef::undeclared(name, Some(self))
    }
}

/// The dialects and passes that parsing and pipelines can look up by name.
#[derive(Clone)]
pub struct Registry {
    dialects: IndexMap<&'static str, &'static Dialect>,
    /// Indexed when the first is looked up.
    ops: OnceLock<FxHashMap<&'static str, &'static OpDef>>,
    passes: IndexMap<&'static str, &'static Pass>,
    allows_unregistered_dialects: bool,
}

impl Registry {
    /// The [shared dialects](crate::dialects) and the [general passes](crate::transforms).
    pub fn new() -> Self {
        let empty = Self {
            dialects: IndexMap::new(),
            ops: OnceLock::new(),
            passes: IndexMap::new(),
            allows_unregistered_dialects: false,
        };
        dialects::ALL.into_iter().fold(empty, Self::with_dialect).with_passes(transforms::ALL)
    }

    /// Adds a dialect with its passes.
    pub fn with_dialect(mut self, dialect: &'static Dialect) -> Self {
        self.dialects.insert(dialect.name, dialect);
        self.ops.take();
        self.with_passes(dialect.passes)
    }

    /// Adds passes.
    pub fn with_passes(mut self, passes: &[&'static Pass]) -> Self {
        self.passes.extend(passes.iter().map(|&pass| (pass.name, pass)));
        self
    }

    /// Whether to accept ops of dialects that are not registered. They round-trip untouched.
    pub fn allowing_unregistered_dialects(self, allow: bool) -> Self {
        Self { allows_unregistered_dialects: allow, ..self }
    }

    /// The dialect called `name`.
    pub fn dialect(&self, name: &str) -> Option<&'static Dialect> {
        self.dialects.get(name).copied()
    }

    /// Every dialect, in the order of registration.
    pub fn dialects(&self) -> impl Iterator<Item = &'static Dialect> {
        self.dialects.values().copied()
    }

    /// The pass called `name`.
    pub fn pass(&self, name: &str) -> Option<&'static Pass> {
        self.passes.get(name).copied()
    }

    /// Every pass, in the order of registration.
    pub fn passes(&self) -> impl Iterator<Item = &'static Pass> {
        self.passes.values().copied()
    }

    /// The declared op called `name`.
    pub fn declared_op(&self, name: &str) -> Option<&'static OpDef> {
        let index = || {
            let defs = Vec::from_iter(self.dialects().flat_map(Dialect::op_defs));
            defs.into_iter().map(|def| (def.name(), def)).collect()
        };
        self.ops.get_or_init(index).get(name).copied()
    }

    /// The kind of op called `name`, or why it is not accepted.
    pub fn op(&self, name: &str) -> Result<&'static OpDef, Diagnostic> {
        if let Some(def) = self.declared_op(name) {
            return Ok(def);
        }
        let prefix = name.split_once('.').map_or(name, |(prefix, _)| prefix);
        let dialect = self.dialect(prefix);
        if self.allows_unregistered_dialects || dialect.is_some_and(|d| d.allows_undeclared_ops) {
            return Ok(OpDef::undeclared(name, dialect));
        }
        let error = match dialect {
            Some(_) => Diagnostic::invalid(format!("dialect '{prefix}' has no op '{name}'")),
            None => Diagnostic::unsupported(format!(
                "op '{name}' belongs to the unregistered dialect '{prefix}'"
            )),
        };
        Err(error.help("`allow_unregistered_dialect` keeps such ops as they are"))
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}
