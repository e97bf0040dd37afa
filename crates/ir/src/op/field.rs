//! How the fields of an op's struct map to its operands, attributes, regions and successors.

use smallvec::SmallVec;

use super::{AttrValue, OpDef, OpState, ShortForm};
use crate::tensor::{DType, Tensor};
use crate::{Attr, Attrs, BlockId, Diagnostic, Ir, OpId, RegionId, Value};

/// The attribute that splits the operands of an op with several fields of variable length.
pub const SEGMENT_SIZES: &str = "operandSegmentSizes";

/// One field of an op's struct.
#[derive(Clone, Copy, Debug)]
pub struct FieldDef {
    /// Its name in the IR.
    pub name: &'static str,
    /// What it stands for.
    pub kind: FieldKind,
    /// Whether it is an attribute that may be absent.
    pub optional: bool,
    /// How templates spell the attribute, if not in full.
    pub short: Option<ShortForm>,
}

/// What a field stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FieldKind {
    /// Consecutive operands.
    Operands(Arity),
    /// Consecutive regions.
    Regions(Arity),
    /// A successor block.
    Successor,
    /// An attribute.
    Attribute,
}

/// How many operands or regions a field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    /// Exactly one.
    One,
    /// A number that differs from op to op.
    Variable,
}

/// A type that a field of an op's struct can have.
pub trait Field: Sized {
    /// What such a field stands for.
    const KIND: FieldKind;
    /// See [`FieldDef::optional`].
    const OPTIONAL: bool = false;
    /// See [`FieldDef::short`].
    const SHORT: Option<ShortForm> = None;
    /// Reads the next field, or says what is wrong with the op.
    fn read(reader: &mut Reader<'_>, name: &str) -> Result<Self, Diagnostic>;
    /// Writes the next field.
    fn write(self, writer: &mut Writer, name: &str);
}

/// Hands out the parts of an op, field by field.
pub struct Reader<'a> {
    attrs: &'a Attrs,
    operands: Groups<'a, Value>,
    regions: Groups<'a, RegionId>,
    successors: Groups<'a, BlockId>,
}

/// A list that is known to split into groups of the given sizes.
struct Groups<'a, T> {
    items: &'a [T],
    /// If there are none, each item is a group.
    sizes: smallvec::IntoIter<[usize; 8]>,
}

impl<'a, T> Groups<'a, T> {
    fn singles(items: &'a [T]) -> Self {
        Self { items, sizes: SmallVec::new().into_iter() }
    }

    fn new(
        items: &'a [T],
        noun: &str,
        arities: impl Iterator<Item = Arity> + Clone,
        attrs: &Attrs,
    ) -> Result<Self, Diagnostic> {
        let fixed = arities.clone().filter(|&arity| arity == Arity::One).count();
        let variable = arities.clone().count() - fixed;
        let found = items.len();
        if found < fixed || (variable == 0 && found > fixed) {
            let at_least = if variable == 0 { "" } else { "at least " };
            return Err(Diagnostic::invalid(format!(
                "needs {at_least}{fixed} {noun}(s), but has {found}"
            )));
        }
        let sizes = if variable <= 1 {
            arities.map(|arity| if arity == Arity::One { 1 } else { found - fixed }).collect()
        } else {
            segment_sizes(attrs, arities, found).ok_or_else(|| {
                Diagnostic::invalid(format!("needs an '{SEGMENT_SIZES}' that fits its operands"))
            })?
        };
        Ok(Self { items, sizes: sizes.into_iter() })
    }

    fn next(&mut self) -> &'a [T] {
        let (group, rest) = self.items.split_at(self.sizes.next().unwrap_or(1));
        self.items = rest;
        group
    }
}

fn segment_sizes(
    attrs: &Attrs,
    arities: impl Iterator<Item = Arity> + Clone,
    total: usize,
) -> Option<SmallVec<[usize; 8]>> {
    let Attr::DenseArray(sizes) = attrs.attr(SEGMENT_SIZES)? else { return None };
    let sizes = sizes.tensor().to_vec::<i64>().into_iter();
    let sizes: SmallVec<_> = sizes
        .map(|size| usize::try_from(size).ok().filter(|&size| size <= total))
        .collect::<Option<_>>()?;
    let fits = sizes.len() == arities.clone().count()
        && sizes.iter().sum::<usize>() == total
        && arities.zip(&sizes).all(|(arity, &size)| arity == Arity::Variable || size == 1);
    fits.then_some(sizes)
}

impl<'a> Reader<'a> {
    pub(crate) fn new(ir: &'a Ir, op: OpId) -> Result<Self, Diagnostic> {
        let attrs = ir.attrs(op);
        let kinds = ir.def(op).fields().iter().map(|field| field.kind);
        let operands = ir.operands(op);
        let regions = ir.regions(op);
        let successors = ir.successors(op);
        let is_plain =
            |kind| matches!(kind, FieldKind::Operands(Arity::One) | FieldKind::Attribute);
        let single = kinds.clone().filter(|&kind| kind == FieldKind::Operands(Arity::One));
        // Most ops are such, and rules read them over and over.
        if kinds.clone().all(is_plain)
            && [operands.len(), regions.len(), successors.len()] == [single.count(), 0, 0]
        {
            let regions = Groups::singles(regions);
            let successors = Groups::singles(successors);
            return Ok(Self { attrs, operands: Groups::singles(operands), regions, successors });
        }
        let operands = kinds.clone().filter_map(|kind| match kind {
            FieldKind::Operands(arity) => Some(arity),
            _ => None,
        });
        let regions = kinds.clone().filter_map(|kind| match kind {
            FieldKind::Regions(arity) => Some(arity),
            _ => None,
        });
        let successors = kinds.filter(|&kind| kind == FieldKind::Successor).map(|_| Arity::One);
        Ok(Self {
            attrs,
            operands: Groups::new(ir.operands(op), "operand", operands, attrs)?,
            regions: Groups::new(ir.regions(op), "region", regions, attrs)?,
            successors: Groups::new(ir.successors(op), "successor", successors, attrs)?,
        })
    }

    /// The operands of the next operand field.
    pub(crate) fn next_operands(&mut self) -> &'a [Value] {
        self.operands.next()
    }
}

/// Collects the parts of an op, field by field.
pub struct Writer {
    state: OpState,
    operand_groups: SmallVec<[i64; 8]>,
}

impl Writer {
    pub(crate) fn new(def: &'static OpDef) -> Self {
        Self { state: OpState::new(def), operand_groups: SmallVec::new() }
    }

    pub(crate) fn operands(&mut self, group: &[Value]) {
        self.state.operands.extend(group);
        self.operand_groups.push(group.len() as i64);
    }

    pub(crate) fn finish(mut self) -> OpState {
        let variable = FieldKind::Operands(Arity::Variable);
        if self.state.def.fields().iter().filter(|field| field.kind == variable).count() > 1 {
            let sizes = Tensor::vector(DType::I32, self.operand_groups.to_vec());
            self.state.attrs.set(SEGMENT_SIZES, Attr::DenseArray(sizes.into()));
        }
        self.state
    }
}

impl Field for Value {
    const KIND: FieldKind = FieldKind::Operands(Arity::One);

    fn read(reader: &mut Reader<'_>, _: &str) -> Result<Self, Diagnostic> {
        Ok(reader.operands.next()[0])
    }

    fn write(self, writer: &mut Writer, _: &str) {
        writer.operands(&[self]);
    }
}

impl Field for Option<Value> {
    const KIND: FieldKind = FieldKind::Operands(Arity::Variable);

    fn read(reader: &mut Reader<'_>, name: &str) -> Result<Self, Diagnostic> {
        match *reader.operands.next() {
            [] => Ok(None),
            [value] => Ok(Some(value)),
            _ => Err(Diagnostic::invalid(format!("takes at most one operand as '{name}'"))),
        }
    }

    fn write(self, writer: &mut Writer, _: &str) {
        writer.operands(self.as_slice());
    }
}

impl Field for Vec<Value> {
    const KIND: FieldKind = FieldKind::Operands(Arity::Variable);

    fn read(reader: &mut Reader<'_>, _: &str) -> Result<Self, Diagnostic> {
        Ok(reader.operands.next().to_vec())
    }

    fn write(self, writer: &mut Writer, _: &str) {
        writer.operands(&self);
    }
}

impl Field for RegionId {
    const KIND: FieldKind = FieldKind::Regions(Arity::One);

    fn read(reader: &mut Reader<'_>, _: &str) -> Result<Self, Diagnostic> {
        Ok(reader.regions.next()[0])
    }

    fn write(self, writer: &mut Writer, _: &str) {
        writer.state.regions.push(self);
    }
}

impl Field for Vec<RegionId> {
    const KIND: FieldKind = FieldKind::Regions(Arity::Variable);

    fn read(reader: &mut Reader<'_>, _: &str) -> Result<Self, Diagnostic> {
        Ok(reader.regions.next().to_vec())
    }

    fn write(self, writer: &mut Writer, _: &str) {
        writer.state.regions.extend(self);
    }
}

impl Field for BlockId {
    const KIND: FieldKind = FieldKind::Successor;

    fn read(reader: &mut Reader<'_>, _: &str) -> Result<Self, Diagnostic> {
        Ok(reader.successors.next()[0])
    }

    fn write(self, writer: &mut Writer, _: &str) {
        writer.state.successors.push(self);
    }
}

impl<T: AttrValue> Field for T {
    const KIND: FieldKind = FieldKind::Attribute;
    const SHORT: Option<ShortForm> = <T as AttrValue>::SHORT;

    fn read(reader: &mut Reader<'_>, name: &str) -> Result<Self, Diagnostic> {
        Option::<T>::read(reader, name)?
            .ok_or_else(|| Diagnostic::invalid(format!("requires attribute '{name}'")))
    }

    fn write(self, writer: &mut Writer, name: &str) {
        writer.state.attrs.set(name, self);
    }
}

impl<T: AttrValue> Field for Option<T> {
    const KIND: FieldKind = FieldKind::Attribute;
    const OPTIONAL: bool = true;
    const SHORT: Option<ShortForm> = <T as AttrValue>::SHORT;

    fn read(reader: &mut Reader<'_>, name: &str) -> Result<Self, Diagnostic> {
        let Some(attr) = reader.attrs.attr(name) else { return Ok(None) };
        let wrong =
            || Diagnostic::invalid(format!("needs attribute '{name}' to be {}", T::description()));
        T::from_attr(attr).ok_or_else(wrong).map(Some)
    }

    fn write(self, writer: &mut Writer, name: &str) {
        if let Some(value) = self {
            writer.state.attrs.set(name, value);
        }
    }
}
