//! The delegate's kernels, and the tensors that they take.

use std::fmt;

use tensorkiln_ir::interfaces::Access;
use tensorkiln_ir::rewrite::Root;
use tensorkiln_ir::tensor::{self, DType};
use tensorkiln_ir::{Ir, OpDef, OpId, Traits, Value};

use super::forms;
use super::views::RANK;
use crate::builtin::Opcode::{self, *};
use crate::halves;
use crate::kernels::Usage;
use crate::target::composites;
use crate::{self as tfl, NoValue, State};

/// Why the delegate does not take an op. The kind tells what may help.
#[derive(Debug, PartialEq)]
pub(super) enum Rejection {
    /// No op takes one of its tensors.
    Tensor(String),
    /// Other ops may do the same.
    Form(String),
    /// It would fit if its tensors had other axes.
    Axes(String),
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(problem) => f.write_str(problem),
            Self::Form(problem) => write!(f, "{problem}; do this step outside the model"),
            Self::Axes(problem) => write!(f, "{problem}; reshape outside the model"),
        }
    }
}

pub(super) type Verdict = Result<(), Rejection>;

/// When the delegate gets an operand.
#[derive(Clone, Copy)]
enum Role {
    /// As the model runs.
    Computed,
    /// As it compiles the model.
    Fixed,
    /// Either way.
    Any,
}

struct Kernel {
    codes: &'static [Opcode],
    newest_version: i32,
    /// What its computed operands may hold. Quantized tensors count as floats.
    dtypes: &'static [DType],
    /// A role per operand. The last one also holds for all further operands.
    roles: &'static [Role],
    /// Its limits on options and axes.
    form: fn(&Ir, OpId) -> Verdict,
}

const fn kernel(
    codes: &'static [Opcode],
    newest_version: i32,
    dtypes: &'static [DType],
    roles: &'static [Role],
    form: fn(&Ir, OpId) -> Verdict,
) -> Kernel {
    Kernel { codes, newest_version, dtypes, roles, form }
}

const LATEST: i32 = i32::MAX;

const FLOATS: &[DType] = &[DType::F32];
const NUMBERS: &[DType] = &[DType::F32, DType::I32];
const ELEMENTS: &[DType] = &[DType::F32, DType::I32, DType::Bool];

const ANY: &[Role] = &[Role::Any];
/// One tensor, and what says how to treat it.
const ONE: &[Role] = &[Role::Computed, Role::Fixed];
const WEIGHTED: &[Role] = &[Role::Computed, Role::Any, Role::Fixed];
const SIZED_AND_WEIGHTED: &[Role] = &[Role::Fixed, Role::Any, Role::Computed, Role::Fixed];

#[rustfmt::skip]
const FUNCTIONS: &[Opcode] = &[
    Abs, Cos, Elu, Exp, Floor, Gelu, HardSwish, Log, Logistic, Neg, Relu, Relu6, ReluN1To1, Rsqrt,
    Sign, Sin, Sqrt, Square, Tanh,
];
#[rustfmt::skip]
const OPERATORS: &[Opcode] = &[
    Add, Div, Equal, FloorDiv, FloorMod, Greater, GreaterEqual, Less, LessEqual, Maximum, Minimum,
    NotEqual, Sub,
];

static KERNELS: &[Kernel] = &[
    kernel(FUNCTIONS, 2, NUMBERS, ONE, forms::any),
    kernel(OPERATORS, 2, NUMBERS, ANY, forms::operator),
    kernel(&[Mul], 3, NUMBERS, ANY, forms::operator),
    kernel(&[Pow, SquaredDifference], 2, FLOATS, ANY, forms::operator),
    kernel(&[LogicalAnd], 2, ELEMENTS, &[Role::Computed], forms::operator),
    kernel(&[Select, SelectV2], 1, ELEMENTS, ANY, forms::selection),
    kernel(&[LeakyRelu], 2, FLOATS, ONE, forms::leaky_relu),
    kernel(&[Prelu], 1, FLOATS, ONE, forms::prelu),
    kernel(&[Cast], LATEST, ELEMENTS, ONE, forms::cast),
    kernel(&[Quantize], 2, FLOATS, ONE, forms::any),
    kernel(&[Dequantize], 6, FLOATS, ANY, forms::dequantize),
    kernel(&[Conv2d], 6, FLOATS, WEIGHTED, forms::any),
    kernel(&[DepthwiseConv2d], 6, FLOATS, WEIGHTED, forms::depthwise),
    kernel(&[TransposeConv], 3, FLOATS, SIZED_AND_WEIGHTED, forms::transposed_convolution),
    kernel(&[FullyConnected], 12, FLOATS, WEIGHTED, forms::dense),
    kernel(&[BatchMatMul], LATEST, FLOATS, &[Role::Computed], forms::matrix_product),
    kernel(&[AveragePool2d, MaxPool2d], 2, FLOATS, ONE, forms::any),
    kernel(&[ResizeBilinear, ResizeNearestNeighbor], 3, FLOATS, ONE, forms::any),
    kernel(&[Mean], LATEST, FLOATS, ONE, forms::mean),
    kernel(&[ReduceMax, ReduceMin, ReduceProd, Sum], LATEST, NUMBERS, ONE, forms::any),
    kernel(&[Softmax], 2, FLOATS, ONE, forms::softmax),
    kernel(&[Cumsum], 1, FLOATS, ONE, forms::cumsum),
    kernel(&[Reshape], 1, ELEMENTS, ONE, forms::reshape),
    kernel(&[Tile], LATEST, NUMBERS, ONE, forms::any),
    kernel(&[Transpose], 4, ELEMENTS, ONE, forms::any),
    kernel(&[DepthToSpace, SpaceToDepth], 2, FLOATS, ONE, forms::blocks),
    kernel(&[Concatenation], 2, ELEMENTS, ANY, forms::concatenation),
    kernel(&[Pack], LATEST, FLOATS, ANY, forms::any),
    kernel(&[Split], LATEST, FLOATS, &[Role::Fixed, Role::Computed], forms::split),
    kernel(&[SplitV], LATEST, FLOATS, ONE, forms::split),
    kernel(&[Slice], 2, ELEMENTS, ONE, forms::slice),
    kernel(&[StridedSlice], 2, NUMBERS, ONE, forms::strided_slice),
    kernel(&[DynamicUpdateSlice], 1, NUMBERS, &[Role::Computed], forms::cache_update),
    kernel(&[MirrorPad, Pad, PadV2], 2, FLOATS, ONE, forms::pad),
    kernel(&[Gather], 1, NUMBERS, ANY, forms::gather),
    kernel(&[EmbeddingLookup], 4, NUMBERS, ONE, forms::lookup),
    kernel(&[OneHot], 1, NUMBERS, ONE, forms::one_hot),
];

impl Kernel {
    fn of(ir: &Ir, op: OpId) -> Option<&'static Self> {
        let code = Opcode::of(ir, op)?;
        KERNELS.iter().find(|kernel| kernel.codes.contains(&code))
    }

    fn check_operands(&self, ir: &Ir, op: OpId) -> Verdict {
        let operands = ir.operands(op);
        for (at, &operand) in operands.iter().enumerate() {
            let is_constant = halves::constant(ir, operand).is_some();
            let dtype = ir.ty(operand).dtype();
            let is_foreign =
                |dtype| dtype == DType::I64 || !is_constant && !self.dtypes.contains(&dtype);
            let problem = match (self.roles[at.min(self.roles.len() - 1)], dtype) {
                (Role::Computed, _) if is_constant => "be a constant".to_owned(),
                (Role::Fixed, _) if !is_fixed(ir, operand) => "be computed".to_owned(),
                (_, Some(dtype)) if is_foreign(dtype) => format!("hold {dtype}"),
                _ => continue,
            };
            return Err(Rejection::Form(format!("its operand {at} must not {problem}")));
        }
        let has_input = operands.iter().any(|&operand| halves::constant(ir, operand).is_none());
        forms::form(has_input || ir.is::<tfl::Dequantize>(op), "all its operands are constants")
    }
}

/// Whether the delegate has the elements of `value` as it compiles.
pub(super) fn is_fixed(ir: &Ir, value: Value) -> bool {
    ir.ty(value).is_none() || halves::constant(ir, value).is_some()
}

/// Whether files store `op` as something other than an operator.
fn is_structure(ir: &Ir, op: OpId) -> bool {
    ir.has(op, Traits::CONSTANT)
        || ir.has(op, Traits::TERMINATOR)
        || ir.is::<NoValue>(op)
        || ir.is::<State>(op)
}

/// Whether the delegate takes some ops of the kind of `op`.
pub(super) fn has_kernel(ir: &Ir, op: OpId) -> bool {
    is_structure(ir, op) || Kernel::of(ir, op).is_some()
}

/// Says why the delegate does not take `op`, if it does not.
pub(super) fn check(ir: &Ir, op: OpId) -> Verdict {
    if is_structure(ir, op) || composites::is_unread(ir, op) {
        return Ok(());
    }
    if let Some(problem) = control_or_state(ir, op) {
        return Err(Rejection::Tensor(problem.to_owned()));
    }
    let tensors = || ir.operands(op).iter().chain(ir.results(op)).copied();
    tensors().try_for_each(|value| check_tensor(ir, value))?;
    if composites::has_kernel(ir, op) {
        return Ok(());
    }
    let (Some(kernel), Some(usage)) = (Kernel::of(ir, op), Usage::of(ir, op)) else {
        return forms::form(false, "it has no kernel for this op");
    };
    let mut computed = tensors().filter(|&value| ir.constant(value).is_none());
    forms::form(!computed.any(|value| forms::is_empty(ir, value)), "one of its tensors is empty")?;
    kernel.check_operands(ir, op)?;
    (kernel.form)(ir, op)?;
    let rank = tensors().filter_map(|value| ir.ty(value).shape()?.rank()).max().unwrap_or(0);
    if rank > RANK {
        let problem = format!("it has a tensor of {rank} axes, and at most {RANK} are allowed");
        return Err(Rejection::Axes(problem));
    }
    usage.check().map_err(|error| Rejection::Form(error.message))?;
    let needed = usage.version().number;
    let newest = kernel.newest_version;
    let problem = format!("it needs version {needed} of the op, and the newest there is {newest}");
    if needed > newest && tensors().any(|value| ir.ty(value).quantization().is_some()) {
        return Err(Rejection::Tensor(format!("{problem}; keep this layer in floats")));
    }
    forms::form(needed <= newest, &problem)
}

fn control_or_state(ir: &Ir, op: OpId) -> Option<&'static str> {
    if ir.as_loop(op).is_some() {
        Some("it has no loops; give every loop a fixed number of rounds, so that they unroll")
    } else if ir.as_branch(op).is_some() {
        Some("it has no branches; compute both sides, and choose with `where`")
    } else if ir.def(op).get::<Access>().is_some() || ir.is::<tfl::CallOnce>(op) {
        Some("it has no variables or tables; pass their values as inputs and outputs")
    } else {
        None
    }
}

fn check_tensor(ir: &Ir, value: Value) -> Verdict {
    let ty = ir.ty(value);
    // What a constant may hold depends on the kernel.
    if ty.is_none() || ir.constant(value).is_some() {
        return Ok(());
    }
    if ty.shape().and_then(tensor::Shape::sizes).is_none() {
        return Err(Rejection::Tensor(format!(
            "the sizes of {ty} are not fixed; pass `input_shapes`, and keep sizes from depending on data"
        )));
    }
    let is_held = match ty.quantization() {
        Some(uniform) => uniform.storage.bits == 8,
        None => ty.dtype().is_some_and(|dtype| ELEMENTS.contains(&dtype)),
    };
    if is_held {
        return Ok(());
    }
    Err(Rejection::Tensor(format!(
        "it computes no tensors of {}; use f32, i32 or bool, or quantize to 8 bits",
        ty.element()
    )))
}

/// The root of a rule that changes only the axes of an op: one for which that is enough.
pub(super) struct Misshapen<T>(pub(super) T);

/// The root of a rule that writes an op as others: one for which other axes are not enough.
pub(super) struct Unsupported<T>(pub(super) T);

macro_rules! roots {
    ($($name:ident: $rejection:ident),*) => {$(
        impl<T: Root> Root for $name<T> {
            fn kind() -> Option<&'static OpDef> {
                T::kind()
            }

            fn bind(ir: &Ir, op: OpId) -> Option<Self> {
                T::bind(ir, op).filter(|_| matches!(check(ir, op), Err(Rejection::$rejection(_)))).map(Self)
            }
        }
    )*};
}

roots!(Misshapen: Axes, Unsupported: Form);
