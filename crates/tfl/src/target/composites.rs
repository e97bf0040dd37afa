//! The composites that a runtime has kernels for.
//!
//! Such a kernel goes by the name and the attributes, and never reads the decomposition. So a composite is kept
//! only if its decomposition gives what the kernel does, on seeded inputs.

use tensorkiln_ir::tensor::{self, Contraction, DType, Tensor, Term, Unary, ensure};
use tensorkiln_ir::{Attrs, Interpreter, Ir, OpId, Symbol, Type};

use super::{Target, Targets};

/// The most elements of an operand for which the two are compared.
const MAX_ELEMENTS: usize = 1 << 24;
/// How far they may differ, as a share of the largest result.
const TOLERANCE: f32 = 1e-4;

/// A kernel of the GPU accelerator.
pub struct CompositeKernel {
    name: &'static str,
    /// What it computes. It fails for operands and attributes that the kernel does not take.
    formula: fn(&[Term], &Attrs) -> tensor::Result<Term>,
}

/// `odml.group_norm` is not among them: its kernel was seen to compute another norm than its attributes say.
const KERNELS: [CompositeKernel; 2] = [
    CompositeKernel { name: "odml.rms_norm", formula: rms_norm },
    CompositeKernel { name: "odml.scaled_dot_product_attention", formula: attention },
];

/// The kernel for the composite `name`, if the running pass has a target with one.
pub fn kernel(ir: &Ir, name: &str) -> Option<&'static CompositeKernel> {
    named(name).filter(|_| Targets::of(ir).contains(&Target::Gpu))
}

/// Whether `op` is a composite for which the GPU accelerator has a kernel.
pub(super) fn has_kernel(ir: &Ir, op: OpId) -> bool {
    let name = ir.attrs(op).get::<String>("name").filter(|_| ir.is::<crate::Composite>(op));
    name.is_some_and(|name| named(&name).is_some())
}

/// Whether `op` is in the decomposition of such a composite, which the accelerator never reads.
pub(super) fn is_unread(ir: &Ir, op: OpId) -> bool {
    ir.ancestors(op).skip(1).any(|outer| has_kernel(ir, outer))
}

/// Whether the block of `op` has such a composite. The model is then for the accelerator, which takes a few forms that
/// the older delegate does not.
pub(super) fn are_beside(ir: &Ir, op: OpId) -> bool {
    let mut siblings = ir.parent_block(op).into_iter().flat_map(|block| ir.ops(block));
    siblings.any(|other| has_kernel(ir, other))
}

fn named(name: &str) -> Option<&'static CompositeKernel> {
    KERNELS.iter().find(|kernel| kernel.name == name)
}

impl CompositeKernel {
    /// Whether it computes what the function `decomposition` does, for these operands and attributes.
    pub fn computes(
        &self,
        ir: &Ir,
        decomposition: Symbol,
        operands: &[Type],
        attrs: &Attrs,
    ) -> bool {
        let agree = || {
            let inputs: Vec<Tensor> =
                operands.iter().enumerate().map(probe).collect::<Option<_>>()?;
            let terms = Vec::from_iter(inputs.iter().cloned().map(Term::from));
            let expected = (self.formula)(&terms, attrs).ok()?.tensor().ok()?.clone();
            let [found] =
                Interpreter::new(ir).run(decomposition.as_str(), &inputs).ok()?.try_into().ok()?;
            let same_type = found.sizes() == expected.sizes() && found.dtype() == DType::F32;
            let [found, expected] = [found, expected].map(|tensor| tensor.to_vec::<f32>());
            let bound = TOLERANCE * expected.iter().fold(0.0, |most, x| x.abs().max(most));
            Some(same_type && std::iter::zip(found, expected).all(|(a, b)| (a - b).abs() <= bound))
        };
        agree() == Some(true)
    }
}

/// Floats from -1 to 1 that follow no pattern. Some rows are small, so that an epsilon shows.
fn probe((seed, ty): (usize, &Type)) -> Option<Tensor> {
    let sizes = ty.shape()?.sizes().filter(|_| ty.dtype() == Some(DType::F32))?;
    let count = ty.shape()?.element_count().filter(|&count| (1..=MAX_ELEMENTS).contains(&count))?;
    let row = *sizes.last()?;
    let number = |at: usize| {
        let hashed =
            ((at + (seed << 32)) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(23);
        let unit =
            (hashed.wrapping_mul(0xBF58_476D_1CE4_E5B9) >> 40) as f32 / (1 << 23) as f32 - 1.0;
        if at / row % 2 == 1 { unit / 512.0 } else { unit }
    };
    Tensor::from_values(DType::F32, &sizes, (0..count).map(number).collect()).ok()
}

fn number(attrs: &Attrs, name: &'static str) -> tensor::Result<f64> {
    attrs.get(name).ok_or(tensor::Error::Unknown(name))
}

fn rms_norm(operands: &[Term], attrs: &Attrs) -> tensor::Result<Term> {
    let [x, gain] = operands else { return Err(tensor::Error::Unknown("the gain")) };
    ensure!(x.rank()? <= 4 && gain.dims()? == [x.dim(-1)?], "the gain is one per channel");
    let variance = x.square()?.mean(&[x.axis(-1)?], true)?;
    x.mul(&variance.offset(number(attrs, "epsilon")?)?.unary(Unary::Rsqrt)?)?.mul(gain)
}

/// Queries, keys and values are `[batch, position, head, depth]`. Several queries' heads may share one of the keys.
fn attention(operands: &[Term], attrs: &Attrs) -> tensor::Result<Term> {
    let [queries, keys, values, mask] = operands else {
        return Err(tensor::Error::Unknown("the mask"));
    };
    let [_, _, heads, _] = queries.dims_array()?;
    let per_head = |x: &Term| {
        let [batch, length, groups, depth] = x.dims_array()?;
        let copies = heads.divide(groups.known()?)?;
        let repeated = x.expand_dims(3)?.broadcast_to(&[batch, length, groups, copies, depth])?;
        repeated.reshape(&[batch, length, heads, depth])
    };
    let product =
        |batch: [[usize; 2]; 2], summed| Contraction { batch: batch.into(), summed: vec![summed] };
    let scores = queries.dot(&per_head(keys)?, product([[0, 0], [2, 2]], [3, 3]))?;
    let weights = scores.scale(number(attrs, "scale")?)?.add(mask)?.softmax(-1)?;
    weights.dot(&per_head(values)?, product([[0, 0], [1, 2]], [3, 1]))?.transpose(&[0, 2, 1, 3])
}
