//! Ops that cut, join and pad along axes.

use super::prelude::*;

string_enum! {
    /// What is added at the ends of an axis.
    pub enum Border { Constant = "constant", Reflect = "reflect", Edge = "edge", Wrap = "wrap" }
}

operators! { OPS, "onnx.", op, m, #[op(pure, with = Role::Exact)];
    Concat(inputs: Vec<Plain>) { axis: i64 } = {
        // Exporters start from an empty tensor of any shape.
        let is_empty = |x: &Term| x.dim(axis) == Ok(Dim::new(0)) || x.dims() == Ok(&[Dim::new(0)]);
        let mut parts = inputs.clone();
        parts.retain(|part| !is_empty(part) || inputs.iter().all(is_empty));
        Term::concat(&parts, axis)
    };
    /// Without `split`, the parts are equal but for a shorter last one.
    Split(x, split: Option<Plain>) { axis: i64 = 0 } = {
        let count = m.result_count().max(1);
        let sizes = match split.as_ref().filter(|sizes| sizes.shape().element_count() != Some(0)) {
            Some(sizes) => entries(sizes)?,
            None => vec![chunk_size(x, axis, count as i64)?; count],
        };
        ensure!(m.result_count() == 0 || sizes.len() == count, "it has {count} results for {} sizes", sizes.len());
        match split.as_ref().map(Term::ints) {
            Some(Ok(sizes)) if x.dim(axis)?.is_known() && !sizes.is_empty() => x.split(axis, &sizes),
            _ => self::split(m, x, axis, sizes),
        }
    };
    Slice(x, starts, ends, axes: Option<Plain>, steps: Option<Plain>) = {
        let cuts = Slice::cuts(x, [starts, ends], axes, steps)?;
        cuts.into_iter().try_fold(x.clone(), |x, Cut { axis, bounds, step }| slice(m, &x, axis, bounds.map(Some), step))
    };
    Pad(x, pads, constant_value: Option<Plain>, axes: Option<Plain>) { mode: Border = Border::Constant } = {
        let mode = match mode {
            Border::Constant => PadMode::Constant,
            Border::Reflect => PadMode::Reflect,
            Border::Edge => PadMode::Replicate,
            Border::Wrap => PadMode::Circular,
        };
        padded(m, x, &Pad::amounts(x, pads, axes)?, mode, &Pad::filler(x, constant_value)?)
    };
    CenterCropPad(x, shape) { axes: Option<Vec<i64>> } = {
        let sizes = entries(shape)?;
        let mut amounts = vec![[index(0), index(0)]; x.rank()?];
        for (axis, size) in listed_axes(x, axes.as_deref(), sizes.len())?.into_iter().zip(&sizes) {
            let missing = size.convert(DType::I32)?.sub(&Term::of_size(DType::I32, x.dims()?[axis]))?;
            let before = missing.div(&missing.integer(2))?;
            amounts[axis] = [before.clone(), missing.sub(&before)?];
        }
        padded(m, x, &amounts, PadMode::Constant, &x.literal(0.0))
    };
    ReverseSequence(x, sequence_lens) { batch_axis: i64 = 1, time_axis: i64 = 0 } =
        x.reverse_sequences(sequence_lens, time_axis, batch_axis);
    Trilu(x, k: Option<Plain>) { upper: bool = true } =
        triangle(x, if upper { Comparison::GreaterEqual } else { Comparison::LessEqual }, &k.as_ref().map(scalar).transpose()?);
}

/// What a [`Slice`] keeps of one axis, as Python's `start:end:step` does.
pub struct Cut {
    /// The axis.
    pub axis: usize,
    /// The scalars `start` and `end`.
    pub bounds: [Term; 2],
    /// The step.
    pub step: i64,
}

impl Slice {
    /// What it does to each axis that it names.
    pub fn cuts(
        x: &Term,
        [starts, ends]: [&Term; 2],
        axes: &Option<Term>,
        steps: &Option<Term>,
    ) -> Result<Vec<Cut>> {
        let starts = entries(starts)?;
        let ends = entries(ends)?;
        let count = starts.len();
        let axes = listed_axes(x, axes.as_ref().map(Term::ints).transpose()?.as_deref(), count)?;
        let steps = steps.as_ref().map_or(Ok(vec![1; count]), Term::ints)?;
        ensure!(
            [ends.len(), steps.len()] == [count; 2] && !steps.contains(&0),
            "each axis needs bounds and a step"
        );
        let cut = |at: usize| {
            let mut start = starts[at].clone();
            let mut end = ends[at].clone();
            if steps[at] < 0 {
                // Backwards, a start before the first element is the first, and the greatest integer is no end at all.
                if !start.int().is_ok_and(|start| start >= -1) {
                    let size = Term::of_size(DType::I64, x.dims()?[axes[at]]);
                    start = start.convert(DType::I64)?.max(&size.neg()?)?;
                }
                end = if matches!(end.int(), Ok(i64::MAX | 0x7FFF_FFFF)) {
                    index(i64::MIN)
                } else {
                    end
                };
            }
            Ok(Cut {
                axis: axes[at],
                bounds: [start, end],
                step: steps[at].clamp(-(1 << 30), 1 << 30),
            })
        };
        (0..count).map(cut).collect()
    }
}

impl Pad {
    /// The scalar amounts before and after each axis of `x`.
    pub fn amounts(x: &Term, pads: &Term, axes: &Option<Term>) -> Result<Vec<[Term; 2]>> {
        let pads = entries(&pads.flat()?)?;
        let axes = axes.as_ref().map(Term::ints).transpose()?;
        let count = axes.as_ref().map_or(x.rank()?, Vec::len);
        ensure!(
            pads.len() == 2 * count,
            "{count} axes need {} amounts, not {}",
            2 * count,
            pads.len()
        );
        let mut amounts = vec![[index(0), index(0)]; x.rank()?];
        for (at, axis) in listed_axes(x, axes.as_deref(), count)?.into_iter().enumerate() {
            amounts[axis] = [pads[at].clone(), pads[count + at].clone()];
        }
        Ok(amounts)
    }

    /// The scalar that constant padding adds to `x`.
    pub fn filler(x: &Term, value: &Option<Term>) -> Result<Term> {
        let value = value.as_ref().filter(|value| value.shape().element_count() != Some(0));
        value.map_or(Ok(x.literal(0.0)), |value| scalar(value)?.convert(x.dtype()))
    }
}
