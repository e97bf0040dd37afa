//! Ops for which LiteRT has a kernel that beats their definition, or that a definition cannot trace.

use tensorkiln_ir::rewrite::Lowering;
use tensorkiln_ir::tensor::{self, Binary, Shape, Tensor, Term, Unary};
use tensorkiln_ir::{OpId, OpState, Type};

use super::prelude::*;

pub(super) fn rules() -> Vec<Rule> {
    let mut rules = rules![
        lower_cumsum,
        lower_gather_nd,
        lower_set_diagonal,
        lower_segment_sum,
        lower_real_transform,
        lower_suppression
    ];
    rules.extend(renames! {
        Unique { x } => tfl::Unique { input: x };
        Bucketize { input, boundaries } => tfl::Bucketize { input, boundaries };
        Real { input } => tfl::Real { input };
        Imag { input } => tfl::Imag { input };
        ComplexAbs { x } => tfl::ComplexAbs { input: x };
    });
    rules
}

fn lower_cumsum(
    rw: &mut Rewriter,
    tf::Cumsum { x, axis, exclusive, reverse }: tf::Cumsum,
) -> Rewrite {
    let axis = rw.ty(x).term()?.axis(rw.term(axis)?.int()?)?;
    let axis = rw.add_constant(Tensor::scalar(DType::I32, axis as i64));
    rw.replace_with(tfl::Cumsum { input: x, axis, exclusive, reverse })
}

fn lower_gather_nd(rw: &mut Rewriter, tf::GatherNd { params, indices }: tf::GatherNd) -> Rewrite {
    let positions = rw.ty(indices).term()?;
    require!(positions.dim(-1)? != Dim::new(0));
    rw.replace_with(tfl::GatherNd { params, indices })
}

fn lower_set_diagonal(rw: &mut Rewriter, op: tf::MatrixSetDiagV3) -> Rewrite {
    require!(rw.term(op.k)?.ints()?.iter().all(|&offset| offset == 0));
    rw.replace_with(tfl::MatrixSetDiag { input: op.input, diagonal: op.diagonal })
}

/// LiteRT's own sorted sum allows no gap among the ids.
fn lower_segment_sum(
    rw: &mut Rewriter,
    tf::SegmentSum { data, segment_ids }: tf::SegmentSum,
) -> Rewrite {
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let (data, ids) = (l.trace(data)?, l.trace(segment_ids)?.convert(DType::I32)?);
    let last =
        ids.reduce(tensorkiln_ir::tensor::Binary::Max, &[0], false)?.clamp(-1.0, f64::INFINITY)?;
    let count = Term::of_size(DType::I32, l.as_size(&last.offset(1.0)?)?);
    l.replace_by(&[data.segments(tensorkiln_ir::tensor::Binary::Add, &ids, &count)?])
}

/// The kernel transforms two axes, whose lengths are powers of two.
fn lower_real_transform(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.is::<tf::RFFT>(op) || rw.is::<tf::RFFT2D>(op));
    let (mut input, lengths) = (rw.operands(op)[0], rw.term(rw.operands(op)[1])?.sizes()?);
    let is_fit = |length: &usize| length.is_power_of_two() && *length > 1;
    require!(check_root(rw)?[0].dtype() == DType::C64 && lengths.iter().all(is_fit));
    if let [height, width] = lengths[..] {
        let fft_length = build::axes(rw, &[height, width])?;
        return rw.replace_with(tfl::Rfft2d { input, fft_length });
    }
    let &[length] = &lengths[..] else { return Err(Declined::NO_MATCH) };
    let (dim, fft_length) = (build::ints(rw, [-2])?, build::axes(rw, &[1, length])?);
    input = rw.add(tfl::ExpandDims { input, dim })?;
    let (spectra, mut l) =
        (rw.add(tfl::Rfft2d { input, fft_length })?, Lowering::new(rw, &tfl::TARGET));
    let spectra = l.trace(spectra)?.squeeze(&[-2])?;
    l.replace_by(&[spectra])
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

/// TensorFlow suppresses above its bound, and not at all if it lowers scores. The kernel suppresses
/// from its bound on, which must not exceed the overlap of a box with itself.
fn inclusive_bound(overlap: &Term, sigma: Option<Term>) -> tensor::Result<Term> {
    let next =
        overlap.scale(1.0 + f64::from(f32::EPSILON))?.clamp(f32::MIN_POSITIVE.into(), 1.0)?;
    sigma.map_or(Ok(next.clone()), |sigma| sigma.equals(0.0)?.select(&next, &next.literal(1.0)))
}

/// The kernels always pad their results.
fn lower_suppression(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.name(op).starts_with("tf.NonMaxSuppressionV") && rw.def(op).is_declared());
    let (mut operands, is_soft) = (rw.operands(op).to_vec(), rw.is::<tf::NonMaxSuppressionV5>(op));
    check_root(rw)?;
    if operands.len() == 4 {
        operands.push(build::scalar(rw, operands[1], f64::NEG_INFINITY)?);
    }
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let sigma = operands.get(5).map(|&sigma| l.trace(sigma)).transpose()?;
    let (boxes, overlap) = (with_areas(&l.trace(operands[0])?)?, l.trace(operands[3])?);
    (operands[0], operands[3]) = (l.write(&boxes)?, l.write(&inclusive_bound(&overlap, sigma)?)?);
    let mut state = OpState::new(if is_soft {
        <tfl::NonMaxSuppressionV5 as tensorkiln_ir::Op>::def()
    } else {
        <tfl::NonMaxSuppressionV4 as tensorkiln_ir::Op>::def()
    });
    let padded = Shape::new(rw.term(operands[2])?.to_dims()?);
    let mut types: Vec<_> = [DType::I32, DType::F32][..1 + usize::from(is_soft)]
        .iter()
        .map(|&it| Type::tensor(padded.clone(), it))
        .collect();
    types.push(Type::tensor(Shape::of(&[]), DType::I32));
    state.operands = operands;
    let suppression = rw.add_state(state.returning(&types));
    let mut results = rw.results(suppression).to_vec();
    if rw.attrs(op).get("pad_to_max_output_size") != Some(true) {
        let (begin, size) =
            (build::ints(rw, [0])?, build::reshape(rw, results[types.len() - 1], &[Dim::ONE])?);
        for list in &mut results[..types.len() - 1] {
            *list = rw.add(tfl::Slice { input: *list, begin, size })?;
        }
    }
    rw.replace_all(&results[..rw.results(op).len()])
}
