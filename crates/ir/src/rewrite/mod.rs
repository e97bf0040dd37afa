//! Local rewrites: rules, and the driver that applies them.
//!
//! A rule is a function whose second parameter picks the op that it replaces:
//!
//! ```
//! use tensorkiln_ir::dialects::tensor::Cast;
//! use tensorkiln_ir::rewrite::{Rewrite, Rewriter};
//! use tensorkiln_ir::{require, rules};
//!
//! fn drop_cast_there_and_back(rw: &mut Rewriter, back: Cast) -> Rewrite {
//!     let there: Cast = rw.producer(back.source)?;
//!     require!(rw.ty(there.source) == rw.ty(rw.output()));
//!     rw.replace(there.source)
//! }
//!
//! assert_eq!(rules![drop_cast_there_and_back][0].name(), "drop_cast_there_and_back");
//! ```
//!
//! It can read the program and add ops, but change nothing that is there. So a rule never half
//! applies: if it declines, the driver removes what it added.

mod driver;
mod fold;
mod lowering;
mod rewriter;
mod tracer;

pub use driver::{Driver, Reasons};
pub use lowering::{Lowering, LoweringTarget, Step};
pub use rewriter::Rewriter;
pub use tracer::Tracer;
pub(crate) use tracer::{Symbol, Symbols};

use crate::{Diagnostic, Ir, Op, OpDef, OpId, Value, tensor};

/// What a rule returns.
pub type Rewrite = Result<Replacement, Declined>;

/// The values that take the place of an op's results. [`Rewriter`] makes it.
#[derive(Debug)]
pub struct Replacement(Vec<Value>);

/// A rule does not apply.
#[derive(Debug)]
pub struct Declined(Option<Box<Diagnostic>>);

impl Declined {
    /// The rule's pattern does not match.
    pub const NO_MATCH: Self = Self(None);

    /// The pattern matches, but a precondition fails. If no other rule converts the op, `reason` is
    /// reported to the user.
    pub fn because(reason: impl ToString) -> Self {
        Diagnostic::unsupported(reason.to_string()).into()
    }

    fn or_because(self, reason: impl Into<Self>) -> Self {
        if self.0.is_some() { self } else { reason.into() }
    }
}

impl From<Diagnostic> for Declined {
    fn from(reason: Diagnostic) -> Self {
        Self(Some(reason.into()))
    }
}

impl From<tensor::Error> for Declined {
    fn from(error: tensor::Error) -> Self {
        Diagnostic::from(error).into()
    }
}

impl From<Declined> for Diagnostic {
    fn from(Declined(reason): Declined) -> Self {
        reason.map_or_else(|| Self::unsupported("it has an unexpected form"), |reason| *reason)
    }
}

impl std::fmt::Display for Declined {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Diagnostic::from(Self(self.0.clone())).fmt(f)
    }
}

/// Lets a rule use `?` on an `Option`.
pub trait Matched<T> {
    /// Declines without a reason on `None`.
    fn matched(self) -> Result<T, Declined>;
}

impl<T> Matched<T> for Option<T> {
    fn matched(self) -> Result<T, Declined> {
        self.ok_or(Declined::NO_MATCH)
    }
}

/// Declines unless the condition holds, with a formatted reason if one follows.
#[macro_export]
macro_rules! require {
    ($condition:expr) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::rewrite::Declined::NO_MATCH);
        }
    };
    ($condition:expr, $($reason:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::rewrite::Declined::because(format!($($reason)+)));
        }
    };
}

/// Makes a `Vec` of [`Rule`](crate::rewrite::Rule)s from functions, named after them.
#[macro_export]
macro_rules! rules {
    ($($rule:expr),* $(,)?) => {
        vec![$($crate::rewrite::Rule::new(stringify!($rule), $rule)),*]
    };
}

/// The root of a rule's pattern: an op's struct, any op as an [`OpId`], or a view of a family of
/// ops.
pub trait Root: Sized + 'static {
    /// The only kind of op that can match, if there is just one.
    fn kind() -> Option<&'static OpDef> {
        None
    }

    /// This view of `op`, if it matches.
    fn bind(ir: &Ir, op: OpId) -> Option<Self>;
}

impl<T: Op> Root for T {
    fn kind() -> Option<&'static OpDef> {
        Some(T::def())
    }

    fn bind(ir: &Ir, op: OpId) -> Option<Self> {
        ir.get(op)
    }
}

impl Root for OpId {
    fn bind(_: &Ir, op: OpId) -> Option<Self> {
        Some(op)
    }
}

/// A named rewrite.
pub struct Rule {
    name: &'static str,
    kind: Option<&'static OpDef>,
    apply: Box<dyn Fn(&mut Rewriter<'_>) -> Rewrite>,
}

impl Rule {
    /// A rule that runs `apply` on every op that binds to `R`.
    pub fn new<R: Root>(
        name: &'static str,
        apply: impl Fn(&mut Rewriter<'_>, R) -> Rewrite + 'static,
    ) -> Self {
        let apply = Box::new(move |rw: &mut Rewriter<'_>| {
            let root = R::bind(rw, rw.root()).matched()?;
            apply(rw, root)
        });
        Self { name, kind: R::kind(), apply }
    }

    /// Its name.
    pub fn name(&self) -> &'static str {
        self.name
    }
}
