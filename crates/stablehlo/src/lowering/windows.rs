//! Lowers reductions, pooling, convolutions, dot products and sorting.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::rewrite::{Declined, Lowering, Matched};
use tensorkiln_ir::tensor::primitive::{self as p, Primitive};
use tensorkiln_ir::tensor::{Binary, Contraction, DType, Dim, Recipe, Span, Term, Window};
use tensorkiln_ir::{OpState, RegionId, Type, require};

use super::elementwise::applying;
use super::{Written, add, may_be_sizes};
use crate::*;

fn combiner(l: &mut Lowering, function: Binary, dtype: DType) -> Result<RegionId, Declined> {
    let mut state = OpState::new(applying(Pointwise::Binary(function)).matched()?)
        .returning(&[Type::scalar(dtype)]);
    l.add_body(&[Type::scalar(dtype); 2], |rw, arguments| {
        state.operands = arguments;
        let op = rw.add_state(state);
        Ok(Return { results: rw.results(op).to_vec() })
    })
}

pub(super) fn reduce(
    l: &mut Lowering,
    &p::Reduce { function, ref axes }: &p::Reduce,
    x: &Term,
    result: &Term,
) -> Written {
    if axes.is_empty() {
        return l.write(x);
    }
    require!(!may_be_sizes(x));
    let operands = vec![l.write(x)?, l.write(&function.identity(x.dtype())?.into())?];
    let body = combiner(l, function, x.dtype())?;
    add(l, Reduce { operands, dimensions: axes.iter().copied().collect(), body }, result)
}

pub(super) fn slide(l: &mut Lowering, slide: &p::Slide, x: &Term, result: &Term) -> Written {
    let mut x = x.clone();
    let mut slides = vec![slide.clone()];
    // Slides along other axes before this one join it in one op.
    while let Some(Recipe::Step(Primitive::Slide(before), mut operands)) = x.recipe()
        && before.function == slide.function
        && slides.iter().all(|later| later.axis != before.axis)
    {
        x = operands.remove(0);
        slides.push(before);
    }
    let mut lists = [(); 4].map(|()| vec![1; x.rank().unwrap_or(0)]);
    let mut padding = vec![[0, 0]; x.rank()?];
    for p::Slide { axis, taps, window, .. } in slides {
        let entries = [taps, window.stride, window.input_dilation, window.dilation];
        lists.iter_mut().zip(entries).for_each(|(list, entry)| list[axis] = entry as i64);
        padding[axis] = window.amounts_for(x.dims()?[axis], taps)?;
    }
    let [window_dimensions, strides, spread, dilations] = lists.map(Ints);
    let op = ReduceWindow {
        operands: vec![l.write(&x)?, l.write(&slide.function.identity(x.dtype())?.into())?],
        window_dimensions,
        window_strides: Some(strides),
        base_dilations: Some(spread),
        window_dilations: Some(dilations),
        padding: Some(Pairs(padding)),
        body: combiner(l, slide.function, x.dtype())?,
    };
    add(l, op, result)
}

pub(super) fn dot(
    l: &mut Lowering,
    Contraction { batch, summed }: &Contraction,
    [x, y]: [&Term; 2],
    result: &Term,
) -> Written {
    let side = |pairs: &[[usize; 2]], side: usize| pairs.iter().map(|pair| pair[side]).collect();
    let dot_dimension_numbers = DotDims {
        lhs_batching_dimensions: side(batch, 0),
        rhs_batching_dimensions: side(batch, 1),
        lhs_contracting_dimensions: side(summed, 0),
        rhs_contracting_dimensions: side(summed, 1),
    };
    let lhs = l.write(x)?;
    let rhs = l.write(y)?;
    add(
        l,
        DotGeneral { lhs, rhs, dot_dimension_numbers, precision_config: None, algorithm: None },
        result,
    )
}

pub(super) fn convolve(
    l: &mut Lowering,
    x: &Term,
    filter: &Term,
    windows: &[Window],
    result: &Term,
) -> Written {
    let dims = x.dims()?;
    let taps = filter.dims()?;
    let count = windows.len();
    let amounts =
        |(axis, window): (usize, &Window)| window.amounts_for(dims[axis + 1], taps[axis].known()?);
    let each = |entry: fn(&Window) -> usize| Some(windows.iter().map(entry).collect());
    let op = Convolution {
        lhs: l.write(x)?,
        rhs: l.write(filter)?,
        window_strides: each(|window| window.stride),
        padding: Some(Pairs(windows.iter().enumerate().map(amounts).collect::<Result<_, _>>()?)),
        lhs_dilation: each(|window| window.input_dilation),
        rhs_dilation: each(|window| window.dilation),
        window_reversal: None,
        dimension_numbers: ConvDims::channels_last(count),
        feature_group_count: dims[count + 1]
            .get()
            .map_or(Ok(1), |channels| taps[count].known().map(|depth| channels / depth))?
            as i64,
        batch_group_count: 1,
        precision_config: None,
    };
    add(l, op, result)
}

/// A row of -1 is out of bounds, which skips its update.
pub(super) fn scatter(
    l: &mut Lowering,
    function: Option<Binary>,
    [x, rows, updates]: [&Term; 3],
    result: &Term,
) -> Written {
    let scatter_dimension_numbers = ScatterDims {
        update_window_dims: (1..x.rank()?).collect(),
        inserted_window_dims: (0..1).collect(),
        input_batching_dims: Ints(Vec::new()),
        scatter_indices_batching_dims: Ints(Vec::new()),
        scatter_dims_to_operand_dims: (0..1).collect(),
        index_vector_dim: 1,
    };
    let operands = vec![l.write(x)?, l.write(rows)?, l.write(updates)?];
    let update_computation = combiner(l, function.matched()?, x.dtype())?;
    let indices_are_sorted = false;
    let unique_indices = false;
    add(
        l,
        Scatter {
            operands,
            scatter_dimension_numbers,
            indices_are_sorted,
            unique_indices,
            update_computation,
        },
        result,
    )
}

/// Sorts the positions by the keys, and keeps the first.
pub(super) fn rank(l: &mut Lowering, keys: &Term, count: Dim) -> Written {
    let keys = l.resolved(keys)?;
    let dims = keys.dims()?;
    let last = keys.axis(-1)?;
    let positions = Term::iota(DType::I32, dims[last])?.broadcast_to(dims)?;
    let inputs = vec![l.write(&keys)?, l.write(&positions)?];
    let comparator = l.add_body(
        &[keys.dtype(), keys.dtype(), DType::I32, DType::I32].map(Type::scalar),
        |rw, arguments| {
            let lhs = arguments[0];
            let rhs = arguments[1];
            let comparison_direction = Direction::Gt;
            Ok(Return {
                results: vec![rw.add(Compare {
                    lhs,
                    rhs,
                    comparison_direction,
                    compare_type: None,
                })?],
            })
        },
    )?;
    let types = l.types(&inputs);
    let sort = l.add_state(
        OpState::of(Sort { inputs, dimension: last as i64, is_stable: true, comparator })
            .returning(&types),
    );
    let sorted = l.results(sort)[1];
    let sorted = l.trace(sorted)?;
    let first = match count.get() {
        Some(count) => sorted.slice_axis(last, Span::at(0, count))?,
        None => sorted.gather(&Term::iota(DType::I32, count)?, last, 0)?,
    };
    l.write(&first)
}
