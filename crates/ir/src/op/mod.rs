//! Declaring ops. See [`Op`](trait@Op).

mod attr_value;
mod def;
mod field;
mod formulas;
pub mod operators;

pub use attr_value::{AttrValue, ShortForm};
pub use def::{Implementation, OpDef, OpList, Traits};

pub use field::{Arity, Field, FieldDef, FieldKind, Reader, SEGMENT_SIZES, Writer};

use crate::{Attrs, BlockId, Diagnostic, Ir, Location, OpId, RegionId, Type, Value};

/// A struct that declares a kind of op. The same struct reads an op ([`Ir::get`]), builds one
/// ([`Ir::build`]) and picks the root of a rewrite rule. Derive it.
///
/// Each field is a [`Field`]: operands, an attribute, regions or a successor. On a field,
/// `#[op(name = "T")]` gives its name in the IR, and `#[op(default)]` or `#[op(default = 1)]` says
/// what an absent attribute reads as.
///
/// On the struct, `#[op(...)]` takes:
///
/// | Key | Meaning |
/// |---|---|
/// | `name = "tf.Add"` | The op's name. Required. |
/// | `dialect = PATH` | Its [`Dialect`](crate::Dialect). The default is `crate::DIALECT`. |
/// | `results = 2`, `variadic_results` | How many results it has. The default is one. |
/// | `pure`, `terminator`, ... | Any of the [`Traits`], in lower case. |
/// | `syntax = "..."` | Its custom form, as a [template](crate::text::Syntax::Template). |
/// | `implements(A, B)` | Traits of the struct that [`Ir::interface`] should find. |
/// | `with = EXPR` | Constant data of any type that [`OpDef::get`] should find. |
pub trait Op: Sized + 'static {
    /// The table that describes this kind of op.
    fn def() -> &'static OpDef;
    /// Reads the fields in order, or says what is wrong with the op.
    fn read(reader: &mut Reader<'_>) -> Result<Self, Diagnostic>;
    /// Writes the fields in order.
    fn write(self, writer: &mut Writer);
}

/// Everything needed to create an op.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OpState {
    /// The kind of op.
    pub def: &'static OpDef,
    /// Where it came from.
    pub location: Location,
    /// Its operands.
    pub operands: Vec<Value>,
    /// The types of its results.
    pub result_types: Vec<Type>,
    /// Its attributes.
    pub attrs: Attrs,
    /// The regions that it takes over.
    pub regions: Vec<RegionId>,
    /// The blocks to which it may branch.
    pub successors: Vec<BlockId>,
}

impl OpState {
    /// An op of the given kind that has nothing yet.
    pub fn new(def: &'static OpDef) -> Self {
        Self {
            def,
            location: Location::UNKNOWN,
            operands: Vec::new(),
            result_types: Vec::new(),
            attrs: Attrs::new(),
            regions: Vec::new(),
            successors: Vec::new(),
        }
    }

    /// A declared op, without results or location yet.
    pub fn of<T: Op>(op: T) -> Self {
        let mut writer = Writer::new(T::def());
        op.write(&mut writer);
        writer.finish()
    }

    /// An op of the given kind with one group of operands for each of its operand fields, for a reader that fills
    /// those by their names.
    pub fn with_groups(def: &'static OpDef, groups: &[Vec<Value>]) -> Self {
        let mut writer = Writer::new(def);
        groups.iter().for_each(|group| writer.operands(group));
        writer.finish()
    }

    /// The same op at `location`.
    pub fn located(self, location: &Location) -> Self {
        Self { location: location.clone(), ..self }
    }

    /// The same op with results of these types.
    pub fn returning(self, types: &[Type]) -> Self {
        Self { result_types: types.to_vec(), ..self }
    }
}

impl Ir {
    /// Whether `op` is a `T`.
    pub fn is<T: Op>(&self, op: OpId) -> bool {
        self.def(op) == T::def()
    }

    /// Whether `op` is of one of the `kinds`.
    pub fn is_any(&self, op: OpId, kinds: OpList) -> bool {
        kinds.iter().any(|def| self.def(op) == def())
    }

    /// The fields of `op`, if it is a well-formed `T`.
    pub fn get<T: Op>(&self, op: OpId) -> Option<T> {
        if !self.is::<T>(op) {
            return None;
        }
        T::read(&mut Reader::new(self, op).ok()?).ok()
    }

    /// The fields of the op that defines `value`, if it is a `T`.
    pub fn producer<T: Op>(&self, value: Value) -> Option<T> {
        self.get(self.defining_op(value)?)
    }

    /// `op` as the trait object `I`, if its declaration lists that trait under `implements`.
    pub fn interface<I: ?Sized + 'static>(&self, op: OpId) -> Option<Box<I>> {
        self.def(op).get::<Implementation<I>>()?.0(self, op)
    }
}
