//! Reverse-mode automatic differentiation of a traced formula: the vector-Jacobian product of each primitive.

use std::collections::{HashMap, HashSet};
use std::f64::consts::FRAC_2_SQRT_PI;

use super::{
    Binary, Comparison, Contraction, Convolution, Padding, Primitive, Reduce, Scatter, Slide,
    Transpose, Unary, Window, split_at_axis,
};
use crate::term::Content;
use crate::{DType, Dim, Error, Recipe, Result, Tensor, Term, TermId};

/// A result of a formula, and how much each of its elements matters.
pub struct Cotangent {
    /// The result, as it was traced.
    pub term: Term,
    /// Its elements, which then need not be computed again.
    pub value: Tensor,
    /// The gradient with respect to those.
    pub gradient: Tensor,
}

/// The gradient with respect to each of the `inputs`, which are the values of the formula's [`Term::input`]s.
/// It is `None` for one on which no result depends smoothly.
///
/// Rounding passes the gradient straight through. It is an error if a step has no rule, as a Fourier transform has none.
pub fn gradients(inputs: &[Tensor], results: &[Cotangent]) -> Result<Vec<Option<Tensor>>> {
    let mut formula = Formula { inputs, values: HashMap::new() };
    let mut pending = HashMap::new();
    let mut order = Vec::new();
    let mut seen = HashSet::new();
    for Cotangent { term, value, gradient } in results {
        let Some(id) = differentiable_id(term) else { continue };
        formula.values.insert(id, value.clone().into());
        accumulate(&mut pending, id, gradient.clone().into())?;
        let steps = term.schedule(|id| seen.contains(&id))?;
        seen.extend(steps.iter().filter_map(|(step, _)| step.id()));
        order.extend(steps);
    }
    let mut found = vec![None; inputs.len()];
    for (term, recipe) in order.iter().rev() {
        let Some(gradient) = term.id().and_then(|id| pending.remove(&id)) else { continue };
        match recipe {
            Recipe::Input(number) => found[*number] = Some(gradient.tensor()?.computed()),
            Recipe::Step(primitive, operands) => {
                let step = Step { result: term, operands, gradient: gradient.computed() };
                for (at, operand) in operands.iter().enumerate() {
                    if let Some(id) = differentiable_id(operand) {
                        accumulate(&mut pending, id, formula.pull_back(primitive, &step, at)?)?;
                    }
                }
            }
            Recipe::Constant(_) | Recipe::Size(_) => {}
        }
    }
    Ok(found)
}

fn traced_id(term: &Term) -> Option<TermId> {
    term.id().filter(|_| matches!(term.content, Content::Traced(_)))
}

/// The id of `term`, if it can have a gradient.
fn differentiable_id(term: &Term) -> Option<TermId> {
    traced_id(term).filter(|_| term.dtype().is_float() || term.dtype().is_complex())
}

fn accumulate(sums: &mut HashMap<TermId, Term>, id: TermId, gradient: Term) -> Result<()> {
    let sum = gradient.plus(&sums.remove(&id))?;
    sums.insert(id, sum);
    Ok(())
}

/// The values of a formula's terms. They are computed on demand, since linear steps need none.
struct Formula<'a> {
    inputs: &'a [Tensor],
    values: HashMap<TermId, Term>,
}

struct Step<'a> {
    result: &'a Term,
    operands: &'a [Term],
    /// With respect to the result.
    gradient: Term,
}

impl Formula<'_> {
    fn value(&mut self, term: &Term) -> Result<Term> {
        let Some(id) = traced_id(term) else { return Ok(term.clone()) };
        for (step, recipe) in term.schedule(|id| self.values.contains_key(&id))? {
            let Some(id) = traced_id(&step) else { continue };
            let value = match recipe {
                Recipe::Input(number) => self.inputs[number].clone().into(),
                Recipe::Step(primitive, operands) => {
                    let known = |operand: &Term| {
                        let traced = operand.id().and_then(|id| self.values.get(&id));
                        traced.unwrap_or(operand).clone()
                    };
                    primitive.apply(&Vec::from_iter(operands.iter().map(known)))?.computed()
                }
                Recipe::Constant(_) | Recipe::Size(_) => return Err(Error::Unknown("a size")),
            };
            self.values.insert(id, value);
        }
        Ok(self.values[&id].clone())
    }

    /// The gradient with respect to the operand `at`.
    fn pull_back(&mut self, primitive: &Primitive, step: &Step, at: usize) -> Result<Term> {
        let Step { operands, gradient, .. } = step;
        let operand = &operands[at];
        let no_rule = || Error::Unsupported(format!("differentiating {primitive:?}"));
        match primitive {
            _ if operand.dtype().is_complex() => Err(no_rule()),
            Primitive::Unary(function) => self.unary(*function, step),
            Primitive::Binary(function) => unbroadcast(&self.binary(*function, step, at)?, operand),
            Primitive::Select(_) => {
                let mut choices = [gradient.clone(), gradient.literal(0.0)];
                choices.rotate_left(at - 1);
                unbroadcast(&self.value(&operands[0])?.select(&choices[0], &choices[1])?, operand)
            }
            Primitive::Convert(_) => gradient.convert(operand.dtype()),
            Primitive::Reshape(_) => gradient.reshape(operand.dims()?),
            Primitive::Transpose(Transpose(permutation)) => gradient.transpose_to(permutation),
            Primitive::Broadcast(_) => unbroadcast(gradient, operand),
            Primitive::Reduce(reduce) => self.reduce(reduce, step),
            Primitive::Slide(slide) => self.slide(slide, step),
            Primitive::Contraction(contraction) => self.dot(contraction, step, at),
            Primitive::Convolution(convolution) if at == 0 => self.convolution(convolution, step),
            Primitive::Scatter(Scatter(Some(Binary::Add))) if at == 0 => Ok(gradient.clone()),
            Primitive::Concat(_)
            | Primitive::DynamicUpdateSlice(_)
            | Primitive::Gather(_)
            | Primitive::Pad(_)
            | Primitive::Scatter(Scatter(None))
            | Primitive::Slice(_) => self.movement(primitive, step, at),
            _ => Err(no_rule()),
        }
    }

    fn unary(&mut self, function: Unary, step: &Step) -> Result<Term> {
        let Step { result, operands, gradient } = step;
        let one = gradient.literal(1.0);
        let slope = match function {
            Unary::Ceil | Unary::Floor | Unary::Round | Unary::RoundAway => one,
            Unary::Neg => gradient.literal(-1.0),
            Unary::Sign => gradient.literal(0.0),
            Unary::Exp => self.value(result)?,
            Unary::Logistic => self.value(result).and_then(|y| one.sub(&y)?.mul(&y))?,
            Unary::Tanh => one.sub(&self.value(result)?.square()?)?,
            Unary::Sqrt => gradient.literal(0.5).div(&self.value(result)?)?,
            Unary::Rsqrt => self.value(result).and_then(|y| y.square()?.mul(&y)?.scale(-0.5))?,
            Unary::Abs => self.value(&operands[0])?.unary(Unary::Sign)?,
            Unary::Log => one.div(&self.value(&operands[0])?)?,
            Unary::Erf | Unary::Erfc => {
                let height = if function == Unary::Erf { FRAC_2_SQRT_PI } else { -FRAC_2_SQRT_PI };
                self.value(&operands[0])?.square()?.scale(-1.0)?.exp()?.scale(height)?
            }
            // The rare ones take a central difference, which `f64` makes precise enough.
            _ => {
                const STEP: f64 = 1e-6;
                let x = self.value(&operands[0])?.convert(DType::F64)?;
                let at = |offset: f64| x.add(&x.literal(offset))?.unary(function);
                at(STEP)?.sub(&at(-STEP)?)?.scale(0.5 / STEP)?.convert(gradient.dtype())?
            }
        };
        gradient.mul(&slope)
    }

    /// The gradient in the shape of the result.
    fn binary(&mut self, function: Binary, step: &Step, at: usize) -> Result<Term> {
        let Step { result, operands, gradient } = step;
        let zero = gradient.literal(0.0);
        match (function, at) {
            (Binary::Add, _) | (Binary::Sub | Binary::FloorMod | Binary::Rem, 0) => {
                Ok(gradient.clone())
            }
            (Binary::Sub, _) => gradient.scale(-1.0),
            (Binary::Mul, _) => gradient.mul(&self.value(&operands[1 - at])?),
            (Binary::Div | Binary::FloorDiv, 0) => gradient.div(&self.value(&operands[1])?),
            (Binary::Div | Binary::FloorDiv, _) => {
                gradient.mul(&self.value(result)?)?.div(&self.value(&operands[1])?)?.scale(-1.0)
            }
            // A tie goes to the right operand. Asking the result spares computing what a ReLU took.
            (Binary::Max | Binary::Min, _) => {
                let relation = [Comparison::NotEqual, Comparison::Equal][at];
                let is_taken = self.value(result)?.compare(relation, &self.value(&operands[1])?)?;
                gradient.mul(&is_taken.convert(gradient.dtype())?)
            }
            (Binary::Pow, 0) => {
                let exponent = self.value(&operands[1])?;
                let lowered = exponent.sub(&gradient.literal(1.0))?;
                let power = self.value(&operands[0])?.binary(Binary::Pow, &lowered)?;
                gradient.mul(&power)?.mul(&exponent)
            }
            (Binary::Pow, _) => {
                let base = self.value(&operands[0])?;
                let logarithm = base.is_above(0.0)?.select(&base.log()?, &zero)?;
                gradient.mul(&self.value(result)?)?.mul(&logarithm)
            }
            _ => Err(Error::Unsupported(format!("differentiating {function:?}"))),
        }
    }

    fn reduce(&mut self, Reduce { function, axes }: &Reduce, step: &Step) -> Result<Term> {
        let dims = step.operands[0].dims()?;
        let kept = Vec::from_iter((0..dims.len()).filter(|axis| !axes.contains(axis)));
        let gradient = step.gradient.spread(&kept, dims.len())?;
        if *function == Binary::Add {
            return gradient.broadcast_to(dims);
        }
        let x = self.value(&step.operands[0])?;
        let y = self.value(step.result)?.spread(&kept, dims.len())?;
        if *function == Binary::Mul {
            return gradient.mul(&y)?.div(&x);
        }
        let is_extreme = x.compare(Comparison::Equal, &y)?.convert(x.dtype())?.computed();
        is_extreme.mul(&gradient.div(&is_extreme.sum(axes, true)?)?)
    }

    fn slide(&mut self, slide: &Slide, step: &Step) -> Result<Term> {
        let x = self.value(&step.operands[0])?.tensor()?.clone();
        let (_, size, inner) = split_at_axis(x.sizes(), slide.axis);
        let positions = step.result.dims()?[slide.axis].known()?;
        let taps = slide.window.taps(size, slide.taps, positions);
        let elements = x.to_vec::<f32>();
        let results = self.value(step.result)?.tensor()?.to_vec::<f32>();
        let mut sums = vec![0.0; x.len()];
        for (index, gradient) in step.gradient.tensor()?.to_vec::<f32>().into_iter().enumerate() {
            let row = index / inner;
            let under = taps[row % positions].iter();
            let mut sources = under
                .map(|(_, element)| (row / positions * size + element) * inner + index % inner);
            match slide.function {
                Binary::Add => sources.for_each(|source| sums[source] += gradient),
                Binary::Max | Binary::Min => {
                    let extreme = sources.find(|&source| elements[source] == results[index]);
                    extreme.into_iter().for_each(|source| sums[source] += gradient);
                }
                _ => sources.for_each(|source| {
                    sums[source] += gradient * results[index] / elements[source]
                }),
            }
        }
        Ok(Tensor::from_values(x.dtype(), x.sizes(), sums)?.into())
    }

    fn dot(&mut self, contraction: &Contraction, step: &Step, at: usize) -> Result<Term> {
        let other = self.value(&step.operands[1 - at])?;
        let [batch, free, _] = contraction.axes(at, step.operands[at].rank()?);
        let [other_batch, other_free, _] = contraction.axes(1 - at, other.rank()?);
        let first_free = batch.len() + if at == 0 { free.len() } else { 0 };
        let back = Contraction {
            batch: (0..).zip(other_batch).map(Into::into).collect(),
            summed: (first_free..).zip(other_free).map(Into::into).collect(),
        };
        // The summed axes come out in the order that the other operand has them in.
        let mut summed = contraction.summed.clone();
        summed.sort_unstable_by_key(|pair| pair[1 - at]);
        let places = [batch, free, summed.iter().map(|pair| pair[at]).collect()].concat();
        step.gradient.dot(&other, back)?.transpose_to(&places)
    }

    fn convolution(&mut self, Convolution(windows): &Convolution, step: &Step) -> Result<Term> {
        let filter = self.value(&step.operands[1])?;
        let input = step.operands[0].dims()?;
        let spatial = windows.len();
        let (taps, &[depth, outputs]) = filter.dims()?.split_at(spatial) else {
            return Err(Error::Unknown("a filter"));
        };
        let backward = |(axis, window): (usize, &Window)| {
            let size = input[axis + 1].known()?;
            let [before, after] = window.padding_amounts(size, taps[axis].known()?);
            let padding = Padding::Explicit(before, after);
            let spread = Dim::new((size - 1) * window.input_dilation + 1);
            let plain = Window { input_dilation: 1, padding, ..*window };
            let transposed =
                plain.transposed(spread, taps[axis], step.gradient.dims()?[axis + 1])?;
            Ok(Window { stride: window.input_dilation, ..transposed })
        };
        let backward: Vec<_> = windows.iter().enumerate().map(backward).collect::<Result<_>>()?;
        let groups = input[spatial + 1].known()? / depth.known()?;
        let per_group = outputs.divide(groups)?;
        let flipped = filter
            .reverse(&Vec::from_iter(0..spatial))?
            .reshape(&[taps, &[depth, Dim::new(groups), per_group]].concat())?
            .swapped(-1, -3)?
            .reshape(&[taps, &[per_group, input[spatial + 1]]].concat())?;
        step.gradient.convolve(&flipped, &backward)
    }

    /// A step that only moves elements is run on their positions, which says where each came from.
    fn movement(&mut self, primitive: &Primitive, step: &Step, at: usize) -> Result<Term> {
        let operand = &step.operands[at];
        let count = Dim::product(operand.dims()?);
        let position = |(index, other): (usize, &Term)| match other.dtype().is_float() {
            true if index == at => Term::iota(DType::I64, count)?.reshape(other.dims()?),
            true => Term::from(Tensor::scalar(DType::I64, -1_i64)).broadcast_to(other.dims()?),
            false => self.value(other),
        };
        let positions: Vec<_> =
            step.operands.iter().enumerate().map(position).collect::<Result<_>>()?;
        let sources = primitive.apply(&positions)?.tensor()?.to_vec::<i64>();
        let mut sums = vec![0.0; count.known()?];
        for (source, gradient) in sources.into_iter().zip(step.gradient.tensor()?.to_vec::<f32>()) {
            if let Ok(source) = usize::try_from(source) {
                sums[source] += gradient;
            }
        }
        Term::from(Tensor::vector(operand.dtype(), sums)).reshape(operand.dims()?)
    }
}

/// Sums `gradient` over the axes along which `operand` was repeated.
fn unbroadcast(gradient: &Term, operand: &Term) -> Result<Term> {
    let dims = gradient.dims()?;
    let own = operand.dims()?;
    let added = dims.len() - own.len();
    let is_repeated =
        |&axis: &usize| dims[axis] != axis.checked_sub(added).map_or(Dim::ONE, |axis| own[axis]);
    match Vec::from_iter((0..dims.len()).filter(is_repeated)) {
        axes if axes.is_empty() => gradient.reshape(own),
        axes => gradient.sum(&axes, false)?.reshape(own),
    }
}
