//! Non-maximum suppression.
//!
//! LiteRT's kernel drops a box that coincides with a selected one, since that is how it gets rid of
//! the selected box itself. Soft suppression only lowers such a box's score, and a bound of 1 keeps
//! it, so those two are written as a loop.

use tensorkiln_ir::rewrite::{Declined, Lowering, Matched, Rewriter};
use tensorkiln_ir::tensor::{
    self, Binary, Comparison, DType, Dim, Extreme, Shape, Tensor, Term, Unary,
};
use tensorkiln_ir::{OpState, Type, Value};
use tensorkiln_tfl::{self as tfl, build};

/// The operands of the latest version of TensorFlow's op.
#[derive(Clone, Copy)]
pub(crate) struct Operands {
    pub(crate) boxes: Value,
    pub(crate) scores: Value,
    pub(crate) max_output_size: Value,
    pub(crate) iou_threshold: Value,
    pub(crate) score_threshold: Value,
    pub(crate) soft_nms_sigma: Value,
}

/// Adds LiteRT's op, or a `while` loop for soft suppression or an IoU threshold of 1. It gives the positions of the
/// boxes that stay, their scores if it `gives_scores`, and their number.
pub(crate) fn suppress(
    rw: &mut Rewriter,
    operands: Operands,
    gives_scores: bool,
    is_padded: bool,
) -> Result<Vec<Value>, Declined> {
    let number = |value| rw.constant(value).and_then(Tensor::uniform_value);
    let drops_duplicates = number(operands.soft_nms_sigma) == Some(0.0)
        && number(operands.iou_threshold).is_none_or(|bound| bound < 1.0);
    let mut results = if drops_duplicates {
        by_kernel(rw, operands, gives_scores)?
    } else {
        by_loop(rw, operands, gives_scores)?
    };
    // Both ways pad their lists, and give their length last.
    if !is_padded {
        let (&mut count, lists) = results.split_last_mut().matched()?;
        let begin = build::ints(rw, [0])?;
        let size = build::reshape(rw, count, &[Dim::ONE])?;
        for list in lists {
            *list = rw.add(tfl::Slice { input: *list, begin, size })?;
        }
    }
    Ok(results)
}

/// The kernel counts on a box to suppress itself, so it would select one without area again and
/// again. Such a box overlaps nothing, and neither does the stand-in that it gets here.
fn with_areas(boxes: &Term) -> tensor::Result<Term> {
    let corners = boxes.split_evenly(1, 2)?;
    let is_flat = corners[1].sub(&corners[0])?.reduce(Binary::Mul, &[1], true)?.equals(0.0)?;
    let beyond = boxes.unary(Unary::Abs)?.reduce(Binary::Max, &[0, 1], false)?.offset(1.0)?;
    let row = |values: [f64; 4]| Term::from(Tensor::vector(boxes.dtype(), values.to_vec()));
    let numbers = Term::positions(boxes.dtype(), boxes.dim(0)?, 0, 2)?;
    let across = numbers.mul(&row([0.0, 1.0, 0.0, 1.0]))?.add(&row([0.0, 0.0, 0.0, 1.0]))?;
    is_flat.select(&beyond.mul(&row([2.0, 0.0, 4.0, 0.0]))?.add(&across)?, boxes)
}

fn by_kernel(
    rw: &mut Rewriter,
    operands: Operands,
    gives_scores: bool,
) -> Result<Vec<Value>, Declined> {
    let Operands { scores, max_output_size, score_threshold, soft_nms_sigma, .. } = operands;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let boxes = with_areas(&l.trace(operands.boxes)?)?;
    let boxes = l.write(&boxes)?;
    // TensorFlow suppresses above its bound. The kernel does from its bound on, which must not exceed
    // the overlap of a box with itself.
    let next = l.trace(operands.iou_threshold)?.scale(1.0 + f64::from(f32::EPSILON))?;
    let iou_threshold = l.write(&next.clamp(f32::MIN_POSITIVE.into(), 1.0)?)?;

    let padded = Shape::new(rw.term(max_output_size)?.to_dims()?);
    let [positions, kept] =
        [DType::I32, DType::F32].map(|dtype| Type::tensor(padded.clone(), dtype));
    let count = Type::tensor(Shape::of(&[]), DType::I32);
    let state = if gives_scores {
        OpState::of(tfl::NonMaxSuppressionV5 {
            boxes,
            scores,
            max_output_size,
            iou_threshold,
            score_threshold,
            soft_nms_sigma,
        })
        .returning(&[positions, kept, count])
    } else {
        OpState::of(tfl::NonMaxSuppressionV4 {
            boxes,
            scores,
            max_output_size,
            iou_threshold,
            score_threshold,
        })
        .returning(&[positions, count])
    };
    let suppression = rw.add_state(state);
    Ok(rw.results(suppression).to_vec())
}

/// What the loop carries.
struct Selection {
    /// The position of each selected box, with zeros after them.
    positions: Term,
    /// Their scores, likewise.
    kept_scores: Term,
    count: Term,
    /// Each box's score after what has been selected so far.
    scores: Term,
    is_candidate: Term,
}

impl Selection {
    fn trace(l: &mut Lowering, values: &[Value]) -> tensor::Result<Self> {
        Ok(Self {
            positions: l.trace(values[0])?,
            kept_scores: l.trace(values[1])?,
            count: l.trace(values[2])?,
            scores: l.trace(values[3])?,
            is_candidate: l.trace(values[4])?,
        })
    }

    fn write(self, l: &mut Lowering) -> Result<Vec<Value>, Declined> {
        let Self { positions, kept_scores, count, scores, is_candidate } = self;
        [positions, kept_scores, count, scores, is_candidate]
            .iter()
            .map(|term| l.write(term))
            .collect()
    }

    fn start(l: &mut Lowering, operands: Operands) -> tensor::Result<Self> {
        let scores = l.trace(operands.scores)?;
        let room = l.trace(operands.max_output_size)?.to_dims()?;
        let count = Term::of_size(DType::I32, Dim::new(0));
        Ok(Self {
            positions: count.broadcast_to(&room)?,
            kept_scores: scores.literal(0.0).broadcast_to(&room)?,
            is_candidate: scores
                .compare(Comparison::Greater, &l.trace(operands.score_threshold)?)?,
            count,
            scores,
        })
    }

    fn goes_on(&self, max_output_size: &Term) -> tensor::Result<Term> {
        let has_room = self.count.compare(Comparison::Less, max_output_size)?;
        has_room.and(&self.is_candidate.reduce(Binary::Or, &[0], false)?)
    }

    /// Selects the best candidate, and lowers or drops those that overlap it.
    fn next(&self, l: &mut Lowering, operands: Operands) -> tensor::Result<Self> {
        // Decay raises a negative score, but TensorFlow ranks its box by the score that it came with.
        let original = l.trace(operands.scores)?;
        let rank = |scores: &Term| lesser(scores, &original);
        let lowest = original.literal(f64::NEG_INFINITY);
        let ranks = self.is_candidate.select(&rank(&self.scores)?, &lowest)?;
        let best = ranks.arg_reduce(Extreme::Max, 0, DType::I32)?;

        let overlaps = overlaps(&l.trace(operands.boxes)?, &best)?;
        let sigma = l.trace(operands.soft_nms_sigma)?;
        let is_soft = sigma.is_above(0.0)?;
        let rate = is_soft.select(&sigma.literal(-0.5).div(&sigma)?, &sigma.literal(0.0))?;
        let scores = self.scores.mul(&overlaps.square()?.mul(&rate)?.unary(Unary::Exp)?)?;
        let bound = is_soft.select(&sigma.literal(2.0), &l.trace(operands.iou_threshold)?)?;
        let is_other =
            Term::iota(DType::I32, original.dim(0)?)?.compare(Comparison::NotEqual, &best)?;
        let stays = rank(&scores)?
            .compare(Comparison::Greater, &l.trace(operands.score_threshold)?)?
            .and(&overlaps.compare(Comparison::LessEqual, &bound)?)?;

        let slots = Term::iota(DType::I32, self.positions.dim(0)?)?;
        let is_slot = slots.compare(Comparison::Equal, &self.count)?;
        Ok(Self {
            positions: is_slot.select(&best, &self.positions)?,
            kept_scores: is_slot.select(&self.scores.gather(&best, 0, 0)?, &self.kept_scores)?,
            count: self.count.offset(1.0)?,
            is_candidate: self.is_candidate.and(&is_other)?.and(&stays)?,
            scores,
        })
    }
}

/// Shorter than a minimum, which also passes on a NaN.
fn lesser(x: &Term, y: &Term) -> tensor::Result<Term> {
    x.compare(Comparison::Less, y)?.select(x, y)
}

fn greater(x: &Term, y: &Term) -> tensor::Result<Term> {
    x.compare(Comparison::Less, y)?.select(y, x)
}

/// The intersection over the union of each box with the one at `position`.
fn overlaps(boxes: &Term, position: &Term) -> tensor::Result<Term> {
    let corners = boxes.split_evenly(1, 2)?;
    let lows = lesser(&corners[0], &corners[1])?;
    let highs = greater(&corners[0], &corners[1])?;
    let own = |all: &Term| all.gather(position, 0, 0);
    let area = |sides: Term| sides.reduce(Binary::Mul, &[1], false);
    let areas = area(highs.sub(&lows)?)?;
    let sides = lesser(&highs, &own(&highs)?)?.sub(&greater(&lows, &own(&lows)?)?)?;
    let common = area(sides.clamp(0.0, f64::INFINITY)?)?;
    let ratios = common.div(&areas.add(&own(&areas)?)?.sub(&common)?)?;
    common.is_above(0.0)?.select(&ratios, &common.literal(0.0))
}

fn by_loop(
    rw: &mut Rewriter,
    operands: Operands,
    gives_scores: bool,
) -> Result<Vec<Value>, Declined> {
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let input = Selection::start(&mut l, operands)?.write(&mut l)?;
    let types = rw.types(&input);
    let cond = rw.add_body(&types, |rw, arguments| {
        let mut l = Lowering::new(rw, &tfl::TARGET);
        let limit = l.trace(operands.max_output_size)?;
        let goes_on = Selection::trace(&mut l, &arguments)?.goes_on(&limit)?;
        Ok(tfl::Yield { operands: vec![l.write(&goes_on)?] })
    })?;
    let body = rw.add_body(&types, |rw, arguments| {
        let mut l = Lowering::new(rw, &tfl::TARGET);
        let next = Selection::trace(&mut l, &arguments)?.next(&mut l, operands)?;
        Ok(tfl::Yield { operands: next.write(&mut l)? })
    })?;
    let looping = rw.add_state(OpState::of(tfl::While { input, cond, body }).returning(&types));
    let &[positions, scores, count, ..] = rw.results(looping) else {
        return Err(Declined::NO_MATCH);
    };
    Ok(if gives_scores { vec![positions, scores, count] } else { vec![positions, count] })
}
