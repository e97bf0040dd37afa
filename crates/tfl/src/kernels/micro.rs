//! TFLite Micro's support for each kernel.

use tensorkiln_ir::dialects::quant::Scaling;
use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Diagnostic, Type, Value};

use super::{Fault, Month, Usage};

/// A shape has room for this many sizes.
const MAX_RANK: usize = 6;
const BEFORE_ALL_DATES: Month = Month(0, 1);

#[derive(Clone, Copy, Debug)]
pub(super) struct MicroKernel {
    /// What follows `Add` in the resolver's method.
    method: &'static str,
    /// How the principal operand may be stored. Empty for any.
    dtypes: &'static [DType],
    since: Month,
    max_rank: usize,
    /// The operands that are read while memory is planned.
    constants: &'static [usize],
    /// What it asks of scales, if that is more than LiteRT's kernel does.
    scaling: Option<Scaling>,
    faults: &'static [Fault<Month>],
}

impl MicroKernel {
    pub(super) const fn new(method: &'static str, dtypes: &'static [DType]) -> Self {
        Self {
            method,
            dtypes,
            since: BEFORE_ALL_DATES,
            max_rank: MAX_RANK,
            constants: &[],
            scaling: None,
            faults: &[],
        }
    }

    pub(super) const fn since(self, since: Month) -> Self {
        Self { since, ..self }
    }

    pub(super) const fn max_rank(self, max_rank: usize) -> Self {
        Self { max_rank, ..self }
    }

    pub(super) const fn constants(self, constants: &'static [usize]) -> Self {
        Self { constants, ..self }
    }

    pub(super) const fn scaling(self, scaling: Scaling) -> Self {
        Self { scaling: Some(scaling), ..self }
    }

    pub(super) const fn lacks(self, faults: &'static [Fault<Month>]) -> Self {
        Self { faults, ..self }
    }
}

impl Usage<'_> {
    /// Says why TFLite Micro of `date` cannot run this rightly, if it cannot.
    pub(crate) fn check_micro(&self, date: Month) -> Result<(), Diagnostic> {
        let kernel = self
            .kernel
            .micro
            .ok_or_else(|| Diagnostic::unsupported("has no kernel in TFLite Micro"))?;
        let lacks = |what: &str| {
            Err(Diagnostic::unsupported(format!("has no kernel in TFLite Micro for {what}")))
        };
        let faults = || kernel.faults.iter().filter(|fault| self.is(fault.when));
        if let Some(fault) = faults().find(|fault| fault.fixed_in.is_none()) {
            return lacks(fault.what);
        }
        let is_lacking =
            |dtype: &DType| !kernel.dtypes.is_empty() && !kernel.dtypes.contains(dtype);
        if let Some(dtype) = self.integers.or(self.stored(self.principal())).filter(is_lacking) {
            return lacks(dtype.name());
        }
        let values = self.ir.operands(self.op).iter().chain(self.ir.results(self.op));
        let mut types = values.map(|&value| self.ir.ty(value));
        let rank = |ty: Type| ty.shape().and_then(|shape| shape.rank());
        if types.clone().any(|ty| rank(ty) > Some(kernel.max_rank)) {
            return lacks(&format!("more than {} axes", kernel.max_rank));
        }
        if types.any(|ty| ty.dtype() == Some(DType::String)) {
            return lacks("strings");
        }
        let is_computed = |value: Value| self.ir.constant(value).is_none();
        if kernel.constants.iter().filter_map(|&at| self.operand(at)).any(is_computed) {
            return lacks("sizes or axes that are computed");
        }
        let fixes =
            faults().filter_map(|fault| Some((fault.fixed_in?, format!(" for {}", fault.what))));
        match fixes.chain([(kernel.since, String::new())]).max() {
            Some((since, what)) if since > date => {
                let error = Diagnostic::unsupported(format!(
                    "has no kernel in TFLite Micro of {date}{what}"
                ));
                Err(error.help(format!("if yours is newer, pass `target` micro@{since}")))
            }
            _ => Ok(()),
        }
    }

    /// What TFLite Micro's kernel asks of scales, if that is more than LiteRT's does.
    pub(crate) fn micro_scaling(&self) -> Option<Scaling> {
        self.kernel.micro?.scaling
    }

    /// The method of `MicroMutableOpResolver` that registers the kernel.
    pub(crate) fn micro_method(&self) -> Option<String> {
        self.kernel.micro.map(|kernel| format!("Add{}", kernel.method))
    }
}
