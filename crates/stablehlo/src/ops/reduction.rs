//! Reductions, windowed reductions and sorting: the ops that apply a body to many elements.

use tensorkiln_ir::tensor::Window;
use tensorkiln_ir::{BlockId, Ir};

use super::body::{Body, alike, halves, is_identity, only_types};
use super::prelude::*;
use super::window::{is_idle, positions, windows};
use super::{Compare, reduce_syntax};

/// An axis, the number of taps along it, and how they move.
type AxisWindow = (usize, usize, Window);

pub(super) const OPS: OpList = ops![Reduce, ReduceWindow, SelectAndScatter, Sort, Map];

/// The inputs and their initial values, in the types of `body`.
fn inputs_and_initials(
    m: &Math,
    operands: &[Value],
    body: &Body,
) -> Result<(Vec<Term>, Vec<Term>)> {
    let (inputs, initials) = halves(operands)?;
    let inputs = alike(m, inputs)?;
    let initials = m.all(initials);
    for (input, initial) in inputs.iter().zip(&initials) {
        ensure!(
            input.dtype() == initial.with_rank(0)?.dtype(),
            "an initial value must have its input's element type"
        );
    }
    Ok((body.promoted(&inputs)?, body.promoted(&initials)?))
}

/// Combines the elements along axes.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.reduce", variadic_results, pure, implements(Semantics))]
#[op(with = reduce_syntax::SYNTAX)]
pub struct Reduce {
    /// The inputs, then an initial value for each.
    pub operands: Vec<Value>,
    /// The axes to reduce.
    pub dimensions: Ints,
    /// Combines two elements of each input.
    pub body: RegionId,
}

impl Semantics for Reduce {
    fn define(&self, m: &Math) -> Result<Terms> {
        let body = Body::new(m, self.body)?;
        let (xs, initials) = inputs_and_initials(m, &self.operands, &body)?;
        let dims = xs[0].dims()?;
        let axes = self.dimensions.axes(xs[0].rank()?)?;
        if let Some(function) = body.as_function() {
            let reduced = xs[0].reduce(function, &axes, false)?;
            let is_neutral = is_identity(&initials[0], function)?;
            return Ok(if is_neutral {
                reduced
            } else {
                reduced.binary(function, &initials[0])?
            }
            .into());
        }
        let kept: Vec<Dim> =
            (0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis]).collect();
        if let Some(types) = only_types(&[&xs, &initials], &xs, &kept) {
            return Ok(types);
        }
        Ok(Term::fold(&xs, &axes, &initials, &|left, right| body.combine(left, right))?.into())
    }
}

/// A window per axis as `(axis, taps, window)`, and the number of its positions along each.
fn sliding(x: &Term, sizes: &Ints, windows: Vec<Window>) -> Result<(Vec<AxisWindow>, Vec<Dim>)> {
    let x = x.with_rank(sizes.len())?;
    let mut moving = Vec::new();
    let mut dims = Vec::new();
    for (axis, (taps, window)) in sizes.dims()?.into_iter().zip(windows).enumerate() {
        dims.push(positions(window, x.dims()?[axis], taps)?);
        if !is_idle(window, taps) {
            moving.push((axis, taps.known()?, window));
        }
    }
    Ok((moving, dims))
}

/// Combines the elements under each position of a window. Padding holds the initial values.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.reduce_window", variadic_results, pure, implements(Semantics))]
pub struct ReduceWindow {
    /// The inputs, then an initial value for each.
    pub operands: Vec<Value>,
    /// The window's size along each axis.
    pub window_dimensions: Ints,
    /// The window's step along each axis. By default it is 1.
    pub window_strides: Option<Ints>,
    /// The distance to put between the inputs' elements.
    pub base_dilations: Option<Ints>,
    /// The distance between the window's taps.
    pub window_dilations: Option<Ints>,
    /// For each axis of the window, the amounts before and after.
    pub padding: Option<Pairs>,
    /// Combines two elements of each input.
    pub body: RegionId,
}

impl Semantics for ReduceWindow {
    fn define(&self, m: &Math) -> Result<Terms> {
        let body = Body::new(m, self.body)?;
        let (mut xs, initials) = inputs_and_initials(m, &self.operands, &body)?;
        let steps = [&self.window_strides, &self.base_dilations, &self.window_dilations];
        let windows = windows(self.window_dimensions.len(), steps, &self.padding)?;
        let (moving, dims) = sliding(&xs[0], &self.window_dimensions, windows)?;
        if let Some(types) = only_types(&[&xs, &initials], &xs, &dims) {
            return Ok(types);
        }
        if dims.contains(&Dim::new(0)) {
            return Ok(initials
                .iter()
                .map(|initial| initial.broadcast_to(&dims))
                .collect::<Result<Vec<_>>>()?
                .into());
        }
        if let Some(function) = body.as_function()
            && is_identity(&initials[0], function)?
        {
            let slide = |x: Term, &(axis, taps, window)| x.slide(function, axis, taps, window);
            return Ok(moving.iter().try_fold(xs.remove(0), slide)?.into());
        }
        // All padding comes first, so that each padded element counts once.
        let mut valid = Vec::new();
        for (axis, taps, window) in moving {
            let padded = xs
                .iter()
                .zip(&initials)
                .map(|(x, filler)| x.padded_for(axis, taps, window, filler));
            xs = padded.collect::<Result<_>>()?;
            valid.push((axis, taps, window.unpadded()));
        }
        Ok(Term::fold_windows(&xs, &valid, &initials, &|left, right| body.combine(left, right))?
            .into())
    }
}

/// For each position of a window, combines an element of `source` into the place of the element
/// that `select` prefers. It is the gradient of pooling.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.select_and_scatter", pure, implements(Semantics))]
pub struct SelectAndScatter {
    /// The input.
    pub operand: Value,
    /// An element per position of the window.
    pub source: Value,
    /// The scalar that the result starts with.
    pub init_value: Value,
    /// The window's size along each axis.
    pub window_dimensions: Option<Ints>,
    /// The window's step along each axis. By default it is 1.
    pub window_strides: Option<Ints>,
    /// For each axis of the window, the amounts before and after.
    pub padding: Option<Pairs>,
    /// Whether its first argument is kept over the second.
    pub select: RegionId,
    /// Combines an element of the result with one of `source`.
    pub scatter: RegionId,
}

impl Semantics for SelectAndScatter {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.operand];
        let select = Body::new(m, self.select)?;
        let scatter = Body::new(m, self.scatter)?;
        select.check(&[x.dtype(); 2], &[DType::Bool])?;
        let (source, initial) = inputs_and_initials(m, &[self.source, self.init_value], &scatter)?;
        let sizes = self.window_dimensions.clone().unwrap_or_default();
        let (moving, dims) = sliding(
            x,
            &sizes,
            windows(sizes.len(), [&self.window_strides, &None, &None], &self.padding)?,
        )?;
        let source = source[0].with_shape(&Shape::new(dims))?;
        if let Some(types) =
            only_types(&[&[x.clone(), source.clone()], &initial], &initial, x.dims()?)
        {
            return Ok(types);
        }
        let count = Dim::product(x.dims()?);
        let blank = initial[0].broadcast_to(x.dims()?)?;
        if source.shape().element_count() == Some(0) {
            return Ok(blank.into());
        }

        // Each element travels with its place, which for padding is -1.
        let places = Term::iota(DType::I32, count)?.reshape(x.dims()?)?;
        let prefer = |left: &[Term], right: &[Term]| {
            let is_better =
                select.combine(&left[..1], &right[..1])?[0].and(&left[1].is_above(-1.0)?)?;
            let keeps = is_better.or(&right[1].is_below(0.0)?)?;
            Ok(vec![keeps.select(&left[0], &right[0])?, keeps.select(&left[1], &right[1])?])
        };
        let mut chosen = vec![x.clone(), places];
        for (axis, taps, window) in moving.into_iter().rev() {
            let padded =
                chosen.iter().map(|term| term.padded_for(axis, taps, window, &term.literal(-1.0)));
            chosen = Term::fold_window(
                &padded.collect::<Result<Vec<_>>>()?,
                (axis, taps, window.unpadded()),
                &prefer,
            )?;
        }

        let table = blank.flat()?;
        let rows = chosen[1].flat()?.computed();
        let updates = source.flat()?;
        let scattered = match scatter.as_function() {
            Some(function) => table.scatter(&rows, &updates, Some(function))?,
            None => Term::scatter_by(vec![table], &rows, &[updates], false, &|a, b| {
                scatter.combine(a, b)
            })?
            .remove(0),
        };
        Ok(scattered.reshape(x.dims()?)?.into())
    }
}

/// Sorts tensors together along an axis. Here that is always stable.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.sort", variadic_results, pure, implements(Semantics))]
pub struct Sort {
    /// The tensors, all of one shape.
    pub inputs: Vec<Value>,
    /// The axis to sort along.
    #[op(default = -1)]
    pub dimension: i64,
    /// Whether equal elements must keep their order.
    #[op(default)]
    pub is_stable: bool,
    /// Takes two elements of each input in turn, and says whether the first ones come first.
    pub comparator: RegionId,
}

/// Whether `b` is computed from a comparator's second elements as `a` is from its first.
fn mirrors(ir: &Ir, block: BlockId, [a, b]: [Value; 2], budget: &mut usize) -> bool {
    if ir.arguments(block).chunks(2).any(|pair| pair == [a, b]) {
        return true;
    }
    if a == b {
        return ir.defining_block(a) != Some(block) || ir.constant(a).is_some();
    }
    let (Some(one), Some(other), Some(left)) =
        (ir.defining_op(a), ir.defining_op(b), budget.checked_sub(1))
    else {
        return false;
    };
    *budget = left;
    let mut operands = ir.operands(one).iter().zip(ir.operands(other));
    (ir.def(one), ir.attrs(one), ir.ty(a), ir.operands(one).len())
        == (ir.def(other), ir.attrs(other), ir.ty(b), ir.operands(other).len())
        && ir.results(one).len() == 1
        && ir.regions(one).is_empty()
        && operands.all(|(&a, &b)| mirrors(ir, block, [a, b], budget))
}

impl Semantics for Sort {
    fn define(&self, m: &Math) -> Result<Terms> {
        let ir = m.ir();
        let xs = alike(m, &self.inputs)?;
        let body = Body::new(m, self.comparator)?;
        let paired = |left: &[Term], right: &[Term]| {
            left.iter().zip(right).flat_map(|(a, b)| [a.clone(), b.clone()]).collect::<Vec<_>>()
        };
        body.check(&paired(&xs, &xs).iter().map(Term::dtype).collect::<Vec<_>>(), &[DType::Bool])?;
        let axis = xs[0].axis(self.dimension)?;
        if let Some(types) = only_types(&[&xs], &xs, xs[0].dims()?) {
            return Ok(types);
        }
        // Most comparators compare one key, which then is computed once for each element.
        if let Some(compare) = ir.producer::<Compare>(ir.yielded(body.block)[0])
            && let direction @ (Direction::Lt | Direction::Gt) = compare.comparison_direction
            && ir.ty(compare.lhs).dtype().is_some_and(DType::is_real)
            && mirrors(ir, body.block, [compare.lhs, compare.rhs], &mut 256)
        {
            let keys = compare.key(&m.apply(body.block, &paired(&xs, &xs), &[compare.lhs])?[0])?;
            return Ok(keys.sort_by(&xs, axis, direction == Direction::Gt)?.into());
        }
        let mut sorted =
            Term::sort(&xs, axis, |left, right| Ok(body.call(&paired(left, right))?.remove(0)))?;
        sorted.pop();
        Ok(sorted.into())
    }
}

/// Applies a body at each position.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.map", pure, implements(Semantics))]
pub struct Map {
    /// The tensors, all of one shape.
    pub inputs: Vec<Value>,
    /// All axes, in order.
    pub dimensions: Ints,
    /// Takes a scalar of each input.
    pub computation: RegionId,
}

impl Semantics for Map {
    fn define(&self, m: &Math) -> Result<Terms> {
        let xs = alike(m, &self.inputs)?;
        let body = Body::new(m, self.computation)?;
        let result = m.declared()?;
        body.check(&xs.iter().map(Term::dtype).collect::<Vec<_>>(), &[result.dtype()])?;
        ensure!(
            self.dimensions == (0..xs[0].rank()?).collect(),
            "it must map over all axes, in order"
        );
        only_types(&[&xs], &[result], xs[0].dims()?).map_or_else(|| Ok(body.call(&xs)?.into()), Ok)
    }
}
