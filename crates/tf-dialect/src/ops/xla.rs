//! XLA's own ops, which TensorFlow exposes to programs that it is to compile.

use prost::Message;
use tensorkiln_ir::tensor::{Dim, Padding, Shape, Window};
use tensorkiln_ir::{Attr, Symbol};

use super::prelude::*;

pub(super) const OPS: OpList = ops![XlaSharding, XlaVariadicReduceV2, XlaVariadicSort];

/// The op names functions that take only scalars.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OnScalars;

/// Its operand, with a hint on how to split it between devices.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.XlaSharding", pure, forwards)]
pub struct XlaSharding {
    /// The input.
    pub input: Value,
}

/// Combines the elements along axes of several tensors at once. Only its types are defined.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.XlaVariadicReduceV2", variadic_results, pure, implements(Semantics))]
#[op(with = of_attr!("T"), with = OnScalars)]
pub struct XlaVariadicReduceV2 {
    /// The tensors, and then the value to start from for each.
    pub operands: Vec<Value>,
    /// The axes to reduce.
    pub dimensions_to_reduce: Vec<i64>,
    /// Combines two elements of each tensor.
    pub reducer: Symbol,
}

impl Semantics for XlaVariadicReduceV2 {
    fn define(&self, m: &Math) -> Result<Terms> {
        let reduced = |x: &Term| {
            let axes = x.axes(&self.dimensions_to_reduce)?;
            let dims = x.dims()?;
            let kept = (0..dims.len()).filter(|axis| !axes.contains(axis));
            Ok(Term::unknown(x.dtype(), Shape::new(kept.map(|axis| dims[axis]))))
        };
        let inputs = m.all(&self.operands[..self.operands.len() / 2]);
        Ok(inputs.iter().map(reduced).collect::<Result<Vec<_>>>()?.into())
    }
}

/// Sorts several tensors along an axis in one order. Only its types are defined.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.XlaVariadicSort", variadic_results, pure, implements(Semantics))]
#[op(with = of_attr!("T"), with = OnScalars)]
pub struct XlaVariadicSort {
    /// The tensors, all of one shape.
    pub inputs: Vec<Value>,
    /// The axis to sort along.
    pub dimension: Value,
    /// Says whether one position comes before another.
    pub comparator: Symbol,
}

impl Semantics for XlaVariadicSort {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(Vec::from_iter(m.all(&self.inputs).iter().map(unknown_like)).into())
    }
}

formulas! { FORMULAS, "tf.", m;
    /// A convolution with any order of axes, padding and dilations, computed in the result's type.
    #[op(with = of_attr!("preferred_element_type"))]
    XlaConvV2(lhs, rhs, window_strides, padding, lhs_dilation, rhs_dilation, feature_group_count) {
        dimension_numbers: Attr,
        #[op(default = 1)] batch_group_count: i64,
    } = {
        let dtype = m.result_dtype()?;
        let axes = decode(&dimension_numbers)?;
        ensure!(lhs.rank()? == rhs.rank()?, "the operands must have one rank");
        let windows = windows([window_strides, lhs_dilation, rhs_dilation], padding)?;
        convolve(&lhs.convert(dtype)?, &rhs.convert(dtype)?, &axes, &windows, batch_group_count)
    };
    /// A slice at each of some positions. Only its type is defined.
    XlaGather(operand, start_indices, slice_sizes) { dimension_numbers: Attr } =
        gathered(operand, start_indices, &slice_sizes.to_dims()?, &decode(&dimension_numbers)?);
    /// Combines the elements under each position of a window. Only its type is defined.
    #[op(with = OnScalars)]
    XlaReduceWindow(input, init_value, window_dimensions, window_strides, base_dilations, window_dilations, padding) {
        computation: Symbol,
    } = {
        let windows = windows([window_strides, base_dilations, window_dilations], padding)?;
        window_positions(input, &window_dimensions.to_dims()?, &windows)
    };
    /// The gradient of pooling with any functions. Only its type is defined.
    #[op(with = OnScalars)]
    XlaSelectAndScatter(operand, window_dimensions, window_strides, padding, source, init_value) {
        select: Symbol,
        scatter: Symbol,
    } = Ok(unknown_like(operand));
    /// Gives an axis a size that is known only when the program runs. Only its type is defined.
    XlaSetDynamicDimensionSize(input, dim_index, size) = {
        let mut dims = input.dims()?.to_vec();
        match dim_index.int() {
            Ok(axis) => dims[input.axis(axis)?] = Dim::UNKNOWN,
            Err(_) => dims.fill(Dim::UNKNOWN),
        }
        Ok(Term::unknown(input.dtype(), Shape::new(dims)))
    };
}

fn unknown_like(x: &Term) -> Term {
    Term::unknown(x.dtype(), x.shape().clone())
}

fn decode<T: Message + Default>(attr: &Attr) -> Result<T> {
    let decoded = if let Attr::String(bytes) = attr { T::decode(&bytes[..]).ok() } else { None };
    decoded.ok_or_else(|| Error::Invalid("'dimension_numbers' is no message of XLA".into()))
}

/// The movement along each axis, from the strides and the dilations of the input and the window.
fn windows(steps: [&Term; 3], padding: &Term) -> Result<Vec<Window>> {
    let [strides, spreads, dilations] = [steps[0].ints()?, steps[1].ints()?, steps[2].ints()?];
    let padding = padding.ints()?;
    let rank = strides.len();
    ensure!(
        [spreads.len(), dilations.len(), padding.len() / 2] == [rank; 3],
        "every list needs an entry per axis"
    );
    let window = |axis: usize| {
        let padding = Padding::Explicit(padding[2 * axis], padding[2 * axis + 1]);
        let input_dilation = Window::new(1, spreads[axis], padding)?.dilation;
        Ok(Window { input_dilation, ..Window::new(strides[axis], dilations[axis], padding)? })
    };
    (0..rank).map(window).collect()
}

fn window_positions(x: &Term, taps: &[Dim], windows: &[Window]) -> Result<Term> {
    ensure!(taps.len() == windows.len(), "the window needs a size per axis");
    let x = x.with_rank(taps.len())?;
    let axes = windows.iter().zip(x.dims()?).zip(taps);
    let dims = axes.map(|((window, &size), &taps)| window.positions(size, taps));
    Ok(Term::unknown(x.dtype(), Shape::new(dims.collect::<Result<Vec<_>>>()?)))
}

/// XLA's `ConvolutionDimensionNumbers`.
#[derive(Message)]
struct ConvolutionAxes {
    #[prost(int64, tag = "3")]
    kernel_in: i64,
    #[prost(int64, tag = "4")]
    kernel_out: i64,
    #[prost(int64, repeated, tag = "6")]
    kernel_spatial: Vec<i64>,
    #[prost(int64, tag = "7")]
    input_batch: i64,
    #[prost(int64, tag = "8")]
    input_features: i64,
    #[prost(int64, tag = "9")]
    output_batch: i64,
    #[prost(int64, tag = "10")]
    output_features: i64,
    #[prost(int64, repeated, tag = "11")]
    input_spatial: Vec<i64>,
    #[prost(int64, repeated, tag = "12")]
    output_spatial: Vec<i64>,
}

fn convolve(
    x: &Term,
    kernel: &Term,
    axes: &ConvolutionAxes,
    windows: &[Window],
    batch_groups: i64,
) -> Result<Term> {
    let order =
        |parts: [&[i64]; 3]| Vec::from_iter(parts.concat().iter().map(|&size| size as usize));
    let x =
        x.transpose(&order([&[axes.input_batch], &axes.input_spatial, &[axes.input_features]]))?;
    let kernel =
        kernel.transpose(&order([&axes.kernel_spatial, &[axes.kernel_in], &[axes.kernel_out]]))?;
    let mut result = x.convolve(&kernel, windows)?;
    // With groups of the batch, only the type is defined.
    if batch_groups != 1 {
        let mut dims = result.dims()?.to_vec();
        dims[0] = dims[0].divide(batch_groups.max(0) as usize)?;
        result = Term::unknown(result.dtype(), Shape::new(dims));
    }
    result.transpose_to(&order([
        &[axes.output_batch],
        &axes.output_spatial,
        &[axes.output_features],
    ]))
}

/// XLA's `GatherDimensionNumbers`, as far as the shape depends on it.
#[derive(Message)]
struct GatherAxes {
    #[prost(int64, repeated, tag = "1")]
    offsets: Vec<i64>,
    #[prost(int64, repeated, tag = "2")]
    collapsed: Vec<i64>,
    #[prost(int64, tag = "4")]
    index_vector: i64,
    #[prost(int64, repeated, tag = "5")]
    operand_batch: Vec<i64>,
}

fn gathered(x: &Term, starts: &Term, slice: &[Dim], axes: &GatherAxes) -> Result<Term> {
    let without = |dims: &[Dim], dropped: &[i64]| -> Vec<Dim> {
        (0..).zip(dims).filter(|(axis, _)| !dropped.contains(axis)).map(|(_, &dim)| dim).collect()
    };
    let window = without(slice, &[&axes.collapsed[..], &axes.operand_batch].concat());
    ensure!(window.len() == axes.offsets.len(), "each axis of a slice needs a place in the result");
    let mut dims = without(starts.dims()?, &[axes.index_vector]);
    for (&place, size) in axes.offsets.iter().zip(window) {
        ensure!((0..=dims.len() as i64).contains(&place), "the result has no axis {place}");
        dims.insert(place as usize, size);
    }
    Ok(Term::unknown(x.with_rank(slice.len())?.dtype(), Shape::new(dims)))
}
