//! MLIR's model in safe Rust: ops, regions and values, their text, and the machinery that checks,
//! rewrites and runs them. Dialects build on this crate, and it knows none of them apart from the
//! few in [`dialects`] that all share.
//!
//! A dialect is a list of structs, each of which says once what it means:
//!
//! ```
//! use tensorkiln_ir::pass::Pipeline;
//! use tensorkiln_ir::tensor::Result;
//! use tensorkiln_ir::{Dialect, Math, Op, Registry, Semantics, Terms, Value, ops, text};
//!
//! static TOY: Dialect = Dialect { ops: &[ops![Square]], ..Dialect::named("toy") };
//!
//! #[derive(Op)]
//! #[op(name = "toy.square", dialect = TOY, pure, implements(Semantics))]
//! #[op(syntax = "{x} {attrs} : {type}")]
//! struct Square {
//!     x: Value,
//! }
//!
//! impl Semantics for Square {
//!     fn define(&self, m: &Math) -> Result<Terms> {
//!         Ok(m[self.x].square()?.into())
//!     }
//! }
//!
//! let registry = Registry::new().with_dialect(&TOY);
//! let source = "func.func @nine() -> tensor<i32> {
//!     %three = arith.constant dense<3> : tensor<i32>
//!     %nine = toy.square %three : tensor<i32>
//!     return %nine : tensor<i32>
//! }";
//! let mut ir = text::parse(&registry, "nine.mlir", source)?;
//! Pipeline::parse(&registry, "canonicalize")?.run(&mut ir)?;
//! assert!(ir.to_string().contains("arith.constant dense<9>"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// The derive names this crate by its public name.
extern crate self as tensorkiln_ir;

mod attribute;
pub mod bytecode;
pub mod control;
pub mod cut;
mod diagnostic;
mod dialect;
pub mod dialects;
mod dominance;
pub mod interfaces;
mod intern;
mod interpreter;
pub mod layout;
mod link;
mod location;
pub mod op;
pub mod order;
mod outline;
pub mod pass;
mod refine;
pub mod rewrite;
mod selection;
mod semantics;
pub mod sizes;
mod storage;
mod symbols;
pub mod text;
mod transaction;
pub mod transforms;
mod types;
mod unique_names;
mod verify;

pub use attribute::{Attr, Attrs, Dense, DialectAttr};
pub use diagnostic::{Diagnostic, Diagnostics, ErrorKind};
pub use dialect::{Dialect, Registry};
pub use intern::{DynValue, intern};
pub use interpreter::{Datum, Execute, Interpreter, Observer};
pub use location::{Location, LocationKind};
pub use op::{AttrValue, Op, OpDef, OpState, Traits};
pub use outline::Outline;
pub use selection::Selection;
pub use semantics::{Constants, InferTypes, Math, Semantics, Terms};
pub use storage::{At, BlockId, Ir, OpId, Owner, RegionId, Use, Value, ValueMap};
pub use symbols::{Symbol, SymbolTable};
pub use tensorkiln_ir_derive::Op;
pub use tensorkiln_tensor as tensor;
pub use types::{DialectType, Signedness, Type, TypeKind};
pub use unique_names::UniqueNames;
pub use verify::{Verifier, Verify};
