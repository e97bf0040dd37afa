//! The static description of a kind of op.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{FieldDef, FieldKind, Reader, ShortForm};
use crate::{Diagnostic, Dialect, Ir, OpId, intern};

/// Properties that hold for every op of a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traits(u32);

impl Traits {
    /// No property.
    pub const NONE: Self = Self(0);
    /// Has no side effects, so it may be folded, merged by CSE and removed when unused.
    pub const PURE: Self = Self(1);
    /// Reads state or allocates. It may be removed when unused, but is never merged by CSE.
    pub const REMOVABLE: Self = Self(1 << 1);
    /// Has the effects of the ops in its regions, and no others.
    pub const EFFECTS_OF_BODY: Self = Self(1 << 2);
    /// Ends a block.
    pub const TERMINATOR: Self = Self(1 << 3);
    /// Isolated from above: its regions use no value from outside.
    pub const ISOLATED: Self = Self(1 << 4);
    /// Its block defines symbols, in any order and without a terminator.
    pub const SYMBOL_TABLE: Self = Self(1 << 5);
    /// The order of its two operands does not matter.
    pub const COMMUTATIVE: Self = Self(1 << 6);
    /// Its result is its `value` attribute.
    pub const CONSTANT: Self = Self(1 << 7);
    /// An identity: each result equals the operand at the same position, though their types may
    /// differ.
    pub const FORWARDS: Self = Self(1 << 8);
    /// Graph pruning keeps it even when nothing depends on it.
    pub const MUST_EXECUTE: Self = Self(1 << 9);
    /// Each element of its result depends only on the operands' elements at the same position, and
    /// its definition broadcasts operands of any shape.
    pub const ELEMENTWISE: Self = Self(1 << 10);
    /// Its region is a graph region: ops may use values that are defined after them.
    pub const UNORDERED: Self = Self(1 << 11);
    /// Draws random numbers, so its results do not follow from its operands.
    pub const RANDOM: Self = Self(1 << 12);

    /// The properties of both.
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Casts an op to the trait object `I`. The derive emits one for each trait in `implements`.
pub struct Implementation<I: ?Sized>(pub fn(&Ir, OpId) -> Option<Box<I>>);

/// Kinds of op, as [`ops!`](crate::ops) lists them.
pub type OpList = &'static [fn() -> &'static OpDef];

/// Lists op structs for [`Dialect::ops`].
#[macro_export]
macro_rules! ops {
    ($($op:ty),* $(,)?) => { &[$(<$op as $crate::Op>::def),*] };
}

type Check = fn(&mut Reader<'_>) -> Result<(), Diagnostic>;

/// A kind of op. There is one per name, so kinds compare by address.
pub struct OpDef {
    name: &'static str,
    dialect: Option<&'static Dialect>,
    traits: Traits,
    fields: &'static [FieldDef],
    results: Option<usize>,
    /// Absent for an op that no struct declares.
    check: Option<Check>,
    extensions: &'static [&'static (dyn Any + Sync)],
}

impl OpDef {
    /// Only the expansion of `#[derive(Op)]` calls this.
    #[doc(hidden)]
    pub const fn declare(
        name: &'static str,
        dialect: &'static Dialect,
        traits: Traits,
        fields: &'static [FieldDef],
        results: Option<usize>,
        check: Check,
        extensions: &'static [&'static (dyn Any + Sync)],
    ) -> Self {
        Self {
            name,
            dialect: Some(dialect),
            traits,
            fields,
            results,
            check: Some(check),
            extensions,
        }
    }

    /// The kind of an op that no struct declares. Such an op may do anything.
    pub(crate) fn undeclared(name: &str, dialect: Option<&'static Dialect>) -> &'static Self {
        type Key = (&'static str, bool);
        static KINDS: Mutex<FxHashMap<Key, &OpDef>> =
            Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
        let name = intern(name);
        let mut kinds = KINDS.lock().unwrap_or_else(PoisonError::into_inner);
        kinds.entry((name, dialect.is_some())).or_insert_with(|| {
            let def = Self {
                name,
                dialect,
                traits: Traits::NONE,
                fields: &[],
                results: None,
                check: None,
                extensions: &[],
            };
            Box::leak(Box::new(def))
        })
    }

    /// The full name, such as `func.call`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The name without the dialect, such as `call`.
    pub fn short_name(&self) -> &'static str {
        self.name.split_once('.').map_or(self.name, |(_, short)| short)
    }

    /// The dialect, if it is registered.
    pub fn dialect(&self) -> Option<&'static Dialect> {
        self.dialect
    }

    /// Whether the op belongs to `dialect`.
    pub fn is_in(&self, dialect: &Dialect) -> bool {
        self.dialect.is_some_and(|own| own.name == dialect.name)
    }

    /// Whether a struct declares this kind.
    pub fn is_declared(&self) -> bool {
        self.check.is_some()
    }

    /// Whether this kind has all of `traits`.
    pub fn has(&self, traits: Traits) -> bool {
        self.traits.0 & traits.0 == traits.0
    }

    /// The declared fields, in order.
    pub fn fields(&self) -> &'static [FieldDef] {
        self.fields
    }

    /// The number of results, if it is fixed.
    pub fn result_count(&self) -> Option<usize> {
        self.results
    }

    /// Whether the struct has an attribute called `name`.
    pub fn declares_attr(&self, name: &str) -> bool {
        self.fields.iter().any(|field| field.kind == FieldKind::Attribute && field.name == name)
    }

    /// How templates spell the attribute called `name`, if not in full.
    pub fn short_form(&self, name: &str) -> Option<ShortForm> {
        self.fields.iter().find(|field| field.name == name)?.short
    }

    /// The data of type `T` that `#[op(with = ...)]` attached, if any.
    pub fn get<T: Any>(&self) -> Option<&'static T> {
        self.extensions.iter().find_map(|&extension| (extension as &dyn Any).downcast_ref())
    }

    /// Checks that `op` has the fields and results that the struct declares.
    pub fn check(&self, ir: &Ir, op: OpId) -> Result<(), Diagnostic> {
        let Some(check) = self.check else { return Ok(()) };
        let found = ir.results(op).len();
        if let Some(count) = self.results.filter(|&count| count != found) {
            return Err(Diagnostic::invalid(format!("needs {count} result(s), but has {found}")));
        }
        check(&mut Reader::new(ir, op)?)
    }
}

impl PartialEq for OpDef {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for OpDef {}

impl Hash for OpDef {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

impl fmt::Debug for OpDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
