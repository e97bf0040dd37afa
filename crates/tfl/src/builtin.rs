//! What LiteRT knows about an op: its code, the layout of its options, the tensors that its kernel
//! accepts, and which version of it a use needs.

use std::fmt;

use tensorkiln_ir::dialects::quant::{Mapping, Scaling};
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Ir, OpId, Value};

/// An op as LiteRT sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Builtin {
    /// Its value in the schema's `BuiltinOperator`.
    pub code: i32,
    /// Its table's position in the schema's `BuiltinOptions`, and that table's fields in order.
    pub options: Option<(u8, &'static [Slot])>,
    /// Whether that position is in `BuiltinOptions2` instead.
    pub has_later_options: bool,
    /// The operand whose element type selects the kernel.
    principal: usize,
    /// Empty for a kernel that takes any.
    dtypes: &'static [DType],
    max_rank: usize,
    max_broadcast_rank: usize,
    first: Version,
    later: &'static [(When, Version)],
    /// The versions that first have a kernel for quantized tensors of 8 and of 16 bits.
    quantized: [Option<Version>; 2],
    scaling: Scaling,
}

/// One field of an op's options.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Slot {
    /// An integer attribute.
    Int(&'static str),
    /// An integer attribute whose field has this default.
    IntOr(&'static str, i32),
    /// An integer attribute of 64 bits.
    Long(&'static str),
    /// An array of those.
    Longs(&'static str),
    /// An array of floats.
    Floats(&'static str),
    /// A string attribute, stored as a string or as bytes.
    Text(&'static str),
    /// An attribute that is an element type.
    Type(&'static str),
    /// A boolean attribute.
    Bool(&'static str),
    /// A float attribute.
    Float(&'static str),
    /// An attribute that is an array of integers.
    Ints(&'static str),
    /// A string attribute that is one of these words, stored as that word's position.
    Choice(&'static str, &'static [&'static str]),
    /// The same, but spelled `#tfl<mnemonic WORD>` with this mnemonic.
    Keyword(&'static str, &'static str, &'static [&'static str]),
    /// The element type of the first operand.
    OperandType,
    /// The element type of the last result.
    ResultType,
    /// The number of the subgraph that this region becomes.
    Subgraph(usize),
    /// Those numbers for all regions.
    Subgraphs,
    /// The number of the subgraph that the function which this attribute names becomes.
    Function(&'static str),
    /// A field that keeps its default.
    Unused,
}

impl Slot {
    /// The attribute that holds the field's value, if one does.
    pub fn attribute(self) -> Option<&'static str> {
        use Slot::*;
        match self {
            Int(name)
            | IntOr(name, _)
            | Long(name)
            | Bool(name)
            | Float(name)
            | Text(name)
            | Type(name) => Some(name),
            Ints(name) | Longs(name) | Floats(name) | Choice(name, _) | Keyword(name, ..) => {
                Some(name)
            }
            OperandType | ResultType | Subgraph(_) | Subgraphs | Function(_) | Unused => None,
        }
    }
}

/// A release of the runtime, as major, minor and patch number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Release(pub u16, pub u16, pub u16);

impl Release {
    /// Reads two or three numbers between dots. Files pad them with zero bytes.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = text.trim_end_matches('\0').split('.').map(|number| number.parse().ok());
        match numbers.collect::<Option<Vec<u16>>>()?[..] {
            [major, minor] => Some(Self(major, minor, 0)),
            [major, minor, patch] => Some(Self(major, minor, patch)),
            _ => None,
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// A version of an op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Version {
    /// Its number.
    pub number: i32,
    /// The first runtime that has it.
    pub since: Release,
}

/// A use of an op that its first version does not cover.
#[derive(Clone, Copy, Debug)]
pub(crate) enum When {
    /// The principal operand has one of these element types.
    Holds(&'static [DType]),
    /// The principal operand or the result has one of these element types.
    Involves(&'static [DType]),
    /// The principal operand and operand 1, its weights, are stored in these types.
    Mixes(DType, DType),
    /// The principal operand is quantized, and stored in this type.
    Stores(DType),
    RankAbove(usize),
    BroadcastsAbove(usize),
    /// This attribute is true, or an integer other than 0.
    Sets(&'static str),
    Test(fn(&Ir, OpId) -> bool),
}

/// Version `number`, first in release `major.minor`, is needed `when`.
pub(crate) const fn version(
    number: i32,
    (major, minor): (u16, u16),
    when: When,
) -> (When, Version) {
    (when, Version { number, since: Release(major, minor, 0) })
}

impl Builtin {
    /// An op that takes `f32` of any rank, and has been there since release `major.minor`.
    pub(crate) const fn new(code: i32, (major, minor): (u16, u16)) -> Self {
        Self {
            code,
            options: None,
            has_later_options: false,
            principal: 0,
            dtypes: &[DType::F32],
            max_rank: usize::MAX,
            max_broadcast_rank: usize::MAX,
            first: Version { number: 1, since: Release(major, minor, 0) },
            later: &[],
            quantized: [None; 2],
            scaling: Scaling::Free,
        }
    }

    pub(crate) const fn patch(mut self, patch: u16) -> Self {
        self.first.since.2 = patch;
        self
    }

    pub(crate) const fn first_version(mut self, number: i32) -> Self {
        self.first.number = number;
        self
    }

    pub(crate) const fn options(self, table: u8, slots: &'static [Slot]) -> Self {
        Self { options: Some((table, slots)), ..self }
    }

    pub(crate) const fn takes(self, dtypes: &'static [DType]) -> Self {
        Self { dtypes, ..self }
    }

    pub(crate) const fn takes_any(self) -> Self {
        self.takes(&[])
    }

    pub(crate) const fn options_2(self, table: u8, slots: &'static [Slot]) -> Self {
        Self { has_later_options: true, ..self.options(table, slots) }
    }

    pub(crate) const fn in_operand(self, principal: usize) -> Self {
        Self { principal, ..self }
    }

    pub(crate) const fn max_rank(self, max_rank: usize) -> Self {
        Self { max_rank, ..self }
    }

    pub(crate) const fn max_broadcast_rank(self, max_broadcast_rank: usize) -> Self {
        Self { max_broadcast_rank, ..self }
    }

    pub(crate) const fn versions(self, later: &'static [(When, Version)]) -> Self {
        Self { later, ..self }
    }

    /// Version `number`, first in release `since`, has a kernel for quantized tensors of 8 bits.
    pub(crate) const fn int8(mut self, number: i32, since: (u16, u16)) -> Self {
        self.quantized[0] = Some(Version { number, since: Release(since.0, since.1, 0) });
        self
    }

    /// The same for 16 bits.
    pub(crate) const fn int16(mut self, number: i32, since: (u16, u16)) -> Self {
        self.quantized[1] = Some(Version { number, since: Release(since.0, since.1, 0) });
        self
    }

    pub(crate) const fn scaling(self, scaling: Scaling) -> Self {
        Self { scaling, ..self }
    }

    /// The kernel's result spreads its integers from `low` up to but excluding 1, which is -1 or 0.
    pub(crate) const fn unit_range(self, low: i64) -> Self {
        let narrow = Mapping {
            scale: (1 - low) as f64 / 256.0,
            zero_point: if low == 0 { -128 } else { 0 },
        };
        self.scaling(Scaling::Fixed([narrow, Mapping { scale: 1.0 / 32768.0, zero_point: 0 }]))
    }

    /// What the kernel for quantized tensors of `bits` bits asks of their scales, if there is one.
    pub fn integer_kernel(&self, bits: u32) -> Option<Scaling> {
        self.quantized_version(bits).map(|_| self.scaling)
    }

    pub(crate) fn quantized_version(&self, bits: u32) -> Option<Version> {
        match bits {
            8 => self.quantized[0],
            16 => self.quantized[1],
            _ => None,
        }
    }

    /// The width of the principal operand, if it is quantized.
    fn quantized_bits(&self, ir: &Ir, op: OpId) -> Option<u32> {
        Some(ir.ty(self.principal(ir, op)?).quantization()?.storage.bits)
    }

    /// The description of `op`, if it is a built-in op.
    pub fn of(ir: &Ir, op: OpId) -> Option<&'static Self> {
        ir.def(op).get()
    }

    /// The lowest version that can run `op`.
    pub fn version(&self, ir: &Ir, op: OpId) -> Version {
        let needed =
            self.later.iter().filter(|(when, _)| self.applies(*when, ir, op)).map(|it| it.1);
        let quantized = self.quantized_bits(ir, op).and_then(|bits| self.quantized_version(bits));
        needed.chain(quantized).fold(self.first, |so_far, version| Version {
            number: so_far.number.max(version.number),
            since: so_far.since.max(version.since),
        })
    }

    pub(crate) fn later_versions(&self) -> &'static [(When, Version)] {
        self.later
    }

    /// The first release that is known to have version `number`, as it has that or a higher one.
    pub(crate) fn release_with(&self, number: i32) -> Option<Release> {
        let known = self.later.iter().map(|it| it.1).chain(self.quantized.into_iter().flatten());
        known.filter(|it| it.number >= number).map(|it| it.since).min()
    }

    fn takes_elements_of(&self, ir: &Ir, op: OpId) -> bool {
        let has_kernel = |bits| self.quantized_version(bits).is_some();
        self.dtypes.is_empty()
            || self.applies(When::Holds(self.dtypes), ir, op)
            || self.quantized_bits(ir, op).is_some_and(has_kernel)
    }

    /// Says why the kernel cannot run `op`, if it cannot.
    pub fn check(&self, ir: &Ir, op: OpId) -> Result<(), String> {
        let element = self.principal(ir, op).map(|operand| ir.ty(operand).element());
        if let Some(element) = element.filter(|_| !self.takes_elements_of(ir, op)) {
            let accepted: Vec<_> = self.dtypes.iter().map(|dtype| dtype.name()).collect();
            return Err(format!(
                "LiteRT's kernel takes {}, but not {element}",
                accepted.join(", ")
            ));
        }
        if self.applies(When::RankAbove(self.max_rank), ir, op) {
            return Err(format!("LiteRT's kernel takes at most {} axes", self.max_rank));
        }
        if self.applies(When::BroadcastsAbove(self.max_broadcast_rank), ir, op) {
            return Err(format!(
                "LiteRT's kernel broadcasts at most {} axes",
                self.max_broadcast_rank
            ));
        }
        Ok(())
    }

    pub(crate) fn principal(&self, ir: &Ir, op: OpId) -> Option<Value> {
        ir.operands(op).get(self.principal).copied()
    }

    pub(crate) fn applies(&self, when: When, ir: &Ir, op: OpId) -> bool {
        let (principal, result) = (self.principal(ir, op), ir.results(op).first().copied());
        let holds = |value: Option<Value>, dtypes: &[DType]| {
            value
                .and_then(|value| ir.ty(value).dtype())
                .is_some_and(|dtype| dtypes.contains(&dtype))
        };
        let stored = |value: Option<Value>| ir.ty(value?).stored().dtype();
        let rank = |value: Option<Value>| {
            value.and_then(|value| ir.ty(value).shape()?.rank()).unwrap_or(0)
        };
        match when {
            When::Holds(dtypes) => holds(principal, dtypes),
            When::Involves(dtypes) => holds(principal, dtypes) || holds(result, dtypes),
            When::Mixes(input, weights) => {
                stored(principal) == Some(input)
                    && stored(ir.operands(op).get(1).copied()) == Some(weights)
            }
            When::Stores(dtype) => {
                self.quantized_bits(ir, op).is_some() && stored(principal) == Some(dtype)
            }
            When::RankAbove(limit) => rank(principal).max(rank(result)) > limit,
            When::BroadcastsAbove(limit) => {
                let shape = |value: Value| ir.ty(value).shape();
                rank(result) > limit
                    && ir
                        .operands(op)
                        .iter()
                        .any(|&operand| shape(operand) != result.and_then(shape))
            }
            When::Sets(name) => {
                ir.attrs(op).get(name) == Some(true)
                    || ir.attrs(op).get(name).is_some_and(|n: i64| n != 0)
            }
            When::Test(test) => test(ir, op),
        }
    }
}
