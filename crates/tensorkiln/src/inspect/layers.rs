//! The size and the arithmetic of each op of a file.

use tensorkiln_ir::tensor::{DType, Dim, Tensor};
use tensorkiln_ir::{Ir, OpId, Symbol, Traits, Type, Value};
use tensorkiln_tfl as tfl;
use tensorkiln_tfl::builtin::{Builtin, Opcode};
use tensorkiln_tfl::kernels::Kernel;
use tensorkiln_tflite_file::sparse_size;

/// One op of a file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Layer {
    /// The name of its first result.
    pub name: String,
    /// The line of the model's source that it comes from. A `.tflite` file does not tell.
    pub line: Option<String>,
    /// Its kind, such as `conv_2d`.
    pub kind: &'static str,
    /// The name of the subgraph, or of the one that holds its loop or branch.
    pub graph: &'static str,
    /// How many loops and branches are around it.
    pub depth: usize,
    /// The types of its results.
    pub outputs: Vec<Type>,
    /// The bytes of its constant operands.
    pub weight_bytes: u64,
    /// How its largest constant operand is stored, such as `i8 per channel`.
    pub weight_storage: Option<String>,
    /// The multiply-adds of one run, if it is a convolution, a matrix product or a recurrent op, and else 0.
    pub multiply_adds: u64,
    /// Whether those depend on unknown sizes, which are taken as 1.
    pub has_unknown_sizes: bool,
    pub(super) op: OpId,
}

impl Layer {
    pub(super) fn all(ir: &Ir) -> Vec<Self> {
        let is_stored =
            |&op: &OpId| ir.def(op).get::<Builtin>().is_some() && !ir.has(op, Traits::CONSTANT);
        ir.walk(ir.root()).into_iter().filter(is_stored).map(|op| Self::of(ir, op)).collect()
    }

    fn of(ir: &Ir, op: OpId) -> Self {
        let around = || ir.ancestors(op).filter(|&outer| outer != op && outer != ir.root());
        let constants =
            ir.operands(op).iter().filter_map(|&operand| Some((stored(ir, operand)?, operand)));
        let factors = factors(ir, op).unwrap_or_else(|| vec![Dim::new(0)]);
        let sizes = factors.iter().map(|dim| dim.get().unwrap_or(1) as u64);
        Self {
            name: ir.location(op).name().unwrap_or_default().to_owned(),
            line: None,
            kind: ir.def(op).short_name(),
            graph: around().find_map(|outer| ir.symbol(outer)).map_or("", Symbol::as_str),
            depth: around().count() - 1,
            outputs: ir.types(ir.results(op)),
            weight_bytes: constants.clone().map(|((bytes, _), _)| bytes).sum(),
            weight_storage: constants
                .max_by_key(|&((bytes, _), value)| (bytes, value))
                .map(|((_, storage), _)| storage),
            multiply_adds: sizes.fold(1, u64::saturating_mul),
            has_unknown_sizes: factors.iter().any(|dim| !dim.is_known()),
            op,
        }
    }
}

/// The bytes of a constant in its file, and how it is stored.
pub(super) fn stored(ir: &Ir, constant: Value) -> Option<(u64, String)> {
    let dense = stored_bytes(ir.constant(constant)?);
    let storage = super::storage(ir.ty(constant));
    Some(match sparse_size(ir, constant) {
        Some(bytes) => (bytes as u64, format!("sparse {storage}")),
        None => (dense, storage),
    })
}

fn stored_bytes(tensor: &Tensor) -> u64 {
    match tensor.to_strings() {
        Some(strings) => strings.iter().map(|string| string.len() as u64).sum(),
        None if tensor.dtype() == DType::Bool => tensor.len() as u64,
        None => (tensor.len() as u64 * tensor.dtype().bits() as u64).div_ceil(8),
    }
}

/// The sizes whose product is the number of multiply-adds, for an op that has any. Taps on padding count.
fn factors(ir: &Ir, op: OpId) -> Option<Vec<Dim>> {
    let dims = |value| Some(ir.ty(value).shape()?.dims().unwrap_or(&[Dim::UNKNOWN; 5]));
    let operand = |at: usize| dims(*ir.operands(op).get(at)?);
    let result = dims(*ir.results(op).first()?)?;
    let but_last = |dims: &'static [Dim]| Some(dims.split_last()?.1);
    let parts: [&[Dim]; 2] = match Opcode::of(ir, op)? {
        Opcode::Conv2d | Opcode::FullyConnected => [result, operand(1)?.get(1..)?],
        Opcode::DepthwiseConv2d => [result, operand(1)?.get(1..3)?],
        Opcode::Conv3d => [result, but_last(operand(1)?)?],
        // Each element of the input is spread through the filter.
        Opcode::TransposeConv | Opcode::Conv3dTranspose => [operand(2)?, but_last(operand(1)?)?],
        Opcode::BatchMatMul => {
            let x = operand(0)?;
            let from_end = 1 + usize::from(ir.get::<tfl::BatchMatMul>(op)?.adj_x);
            [result, &x[x.len().checked_sub(from_end)?..][..1]]
        }
        // Each row of the input passes through every matrix once.
        _ if Kernel::of(ir.def(op))?.is_recurrent() => {
            let matrices = ir.operands(op).iter().filter_map(|&operand| ir.constant(operand));
            let weights =
                matrices.filter(|matrix| matrix.sizes().len() == 2).map(Tensor::len).sum();
            [but_last(operand(0)?)?, &[Dim::new(weights)]]
        }
        _ => return None,
    };
    Some(parts.concat())
}
