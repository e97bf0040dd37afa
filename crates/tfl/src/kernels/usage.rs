//! An op's use of a kernel, and whether LiteRT supports it.

use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::tensor::{DType, Dim};
use tensorkiln_ir::{Diagnostic, Ir, OpId, Value};

use super::{Kernel, Release, Version};

/// An op with the types that it has, or with those that the quantizer considers for it.
#[derive(Clone, Copy)]
pub struct Usage<'a> {
    pub(super) ir: &'a Ir,
    pub(super) op: OpId,
    pub(super) kernel: &'static Kernel,
    /// How the principal operand is stored, if it is quantized.
    pub(super) integers: Option<DType>,
    pub(super) weights: Option<StoredWeights>,
}

/// How quantized weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredWeights {
    /// Their integers.
    pub dtype: DType,
    /// Which of them share a scale.
    pub scales: Scales,
}

/// Which elements of a tensor share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scales {
    /// All.
    PerTensor,
    /// Those of one channel.
    PerChannel,
    /// Runs of neighbours within a row.
    PerBlock,
}

impl Scales {
    pub(super) fn of(uniform: &Uniform) -> Self {
        match uniform {
            Uniform { blocks: Some(_), .. } => Self::PerBlock,
            Uniform { axis: Some(_), mappings, .. } if mappings.len() > 1 => Self::PerChannel,
            _ => Self::PerTensor,
        }
    }
}

/// A kind of [`Usage`].
#[derive(Clone, Copy, Debug)]
pub(super) enum When {
    /// The principal operand is not quantized, and has one of these element types.
    Holds(&'static [DType]),
    /// The same for the principal operand or the result.
    Involves(&'static [DType]),
    /// The principal operand is quantized, and stored in this type.
    Stores(DType),
    /// The weights are quantized, and stored in this type.
    Weights(DType),
    /// The weights are quantized with such scales.
    Scaled(Scales),
    RankAbove(usize),
    BroadcastsAbove(usize),
    /// This attribute is true, or an integer other than 0.
    Sets(&'static str),
    /// Each of these holds.
    All(&'static [When]),
    Test(fn(&Usage<'_>) -> bool),
}

impl<'a> Usage<'a> {
    /// `op` as it stands, if it is a built-in op.
    pub fn of(ir: &'a Ir, op: OpId) -> Option<Self> {
        let kernel = Kernel::of(ir.def(op))?;
        let uniform = |at: usize| ir.ty(*ir.operands(op).get(at)?).quantization();
        let integers = uniform(kernel.principal).map(|uniform| uniform.storage.dtype());
        let weights = uniform(kernel.weights).map(|uniform| StoredWeights {
            dtype: uniform.storage.dtype(),
            scales: Scales::of(uniform),
        });
        Some(Self { ir, op, kernel, integers, weights })
    }

    /// The same op on signed quantized activations of `bits` bits.
    pub fn on_integers(self, bits: u32) -> Self {
        Self { integers: DType::signed(bits as usize), ..self }
    }

    /// The same op with quantized `weights`.
    pub fn with_weights(self, weights: StoredWeights) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// The row of the table.
    pub fn kernel(&self) -> &'static Kernel {
        self.kernel
    }

    /// Says why the newest LiteRT has no kernel for these types and ranks, if it has none.
    pub fn check(&self) -> Result<(), Diagnostic> {
        let Kernel { dtypes, max_rank, max_broadcast_rank, .. } = *self.kernel;
        let is_taken = dtypes.is_empty()
            || self.is(When::Holds(dtypes))
            || self.bits().is_some_and(|bits| self.kernel.integer_version(bits).is_some());
        if let Some(principal) = self.principal().filter(|_| !is_taken) {
            let accepted = Vec::from_iter(dtypes.iter().map(|dtype| dtype.name())).join(", ");
            let element = self.ir.ty(principal).element();
            return Err(Diagnostic::unsupported(format!(
                "LiteRT's kernel takes {accepted}, but not {element}"
            )));
        }
        if self.is(When::RankAbove(max_rank)) {
            return Err(Diagnostic::unsupported(format!(
                "LiteRT's kernel takes at most {max_rank} axes"
            )));
        }
        if self.is(When::BroadcastsAbove(max_broadcast_rank)) {
            return Err(Diagnostic::unsupported(format!(
                "LiteRT's kernel broadcasts at most {max_broadcast_rank} axes"
            )));
        }
        Ok(())
    }

    /// The lowest version of the op that covers this use.
    pub fn version(&self) -> Version {
        let later = self.kernel.later.iter().filter(|(when, _)| self.is(*when));
        // Unsigned integers came first, and need no later version.
        let signed = self.bits().filter(|_| self.integers != Some(DType::U8));
        let for_integers = signed.and_then(|bits| self.kernel.integer_version(bits));
        let needed = later.map(|&(_, version)| version).chain(for_integers);
        needed.fold(self.kernel.first, |so_far, version| Version {
            number: so_far.number.max(version.number),
            since: so_far.since.max(version.since),
        })
    }

    /// The first release that has that version, and none of the faults that have been fixed since.
    pub fn oldest_release(&self) -> Release {
        let faults = self
            .kernel
            .faults
            .iter()
            .filter(|fault| fault.fixed_in.is_some() && self.is(fault.when));
        faults.filter_map(|fault| fault.fixed_in).fold(self.version().since, Release::max)
    }

    /// What even the newest kernel gets wrong in this use. See also [`may_overflow`](Self::may_overflow).
    pub fn fault(&self) -> Option<&'static str> {
        let mut open = self.kernel.faults.iter().filter(|fault| fault.fixed_in.is_none());
        open.find(|fault| self.is(fault.when)).map(|fault| fault.what)
    }

    /// Whether the principal operand holds `dtype`, and is not quantized.
    pub(crate) fn holds(&self, dtype: DType) -> bool {
        self.integers.is_none() && self.stored(self.principal()) == Some(dtype)
    }

    pub(super) fn is(&self, when: When) -> bool {
        let ir = self.ir;
        let holds = |value: Option<Value>, dtypes: &[DType]| {
            let dtype = value.and_then(|value| ir.ty(value).dtype());
            self.integers.is_none() && dtype.is_some_and(|dtype| dtypes.contains(&dtype))
        };
        let shape = |value: Option<Value>| ir.ty(value?).shape();
        let rank = |value| shape(value).and_then(|shape| shape.rank()).unwrap_or(0);
        match when {
            When::Holds(dtypes) => holds(self.principal(), dtypes),
            When::Involves(dtypes) => {
                holds(self.principal(), dtypes) || holds(self.result(), dtypes)
            }
            When::Stores(dtype) => self.integers == Some(dtype),
            When::Weights(dtype) => self.weights.is_some_and(|weights| weights.dtype == dtype),
            When::Scaled(scales) => self.weights.is_some_and(|weights| weights.scales == scales),
            When::RankAbove(limit) => rank(self.principal()).max(rank(self.result())) > limit,
            When::BroadcastsAbove(limit) => {
                let differs = |&operand: &Value| shape(Some(operand)) != shape(self.result());
                rank(self.result()) > limit && ir.operands(self.op).iter().any(differs)
            }
            When::Sets(name) => {
                let attrs = ir.attrs(self.op);
                attrs.get(name) == Some(true) || attrs.get(name).is_some_and(|n: i64| n != 0)
            }
            When::All(conditions) => conditions.iter().all(|&condition| self.is(condition)),
            When::Test(test) => test(self),
        }
    }

    /// The width of the activations, if they are quantized.
    pub(super) fn bits(&self) -> Option<u32> {
        self.integers.map(|dtype| dtype.bits() as u32)
    }

    pub(super) fn principal(&self) -> Option<Value> {
        self.operand(self.kernel.principal)
    }

    /// The operand at a position, unless it is left out.
    pub(super) fn operand(&self, at: usize) -> Option<Value> {
        self.ir.operands(self.op).get(at).copied().filter(|&value| !self.ir.ty(value).is_none())
    }

    pub(super) fn result(&self) -> Option<Value> {
        self.ir.results(self.op).first().copied()
    }

    pub(super) fn dims(&self, value: Option<Value>) -> Option<&'static [Dim]> {
        self.ir.ty(value?).shape()?.dims().ok()
    }

    pub(super) fn last_size(&self, value: Option<Value>) -> Option<usize> {
        self.dims(value)?.last()?.get()
    }

    pub(super) fn stored(&self, value: Option<Value>) -> Option<DType> {
        self.ir.ty(value?).stored().dtype()
    }
}
