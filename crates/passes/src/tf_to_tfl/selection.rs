//! Ops for which LiteRT has a kernel that beats their definition, or that a definition cannot trace.

use tensorkiln_ir::OpId;
use tensorkiln_ir::rewrite::Lowering;

use super::prelude::*;

pub(super) fn rules() -> Vec<Rule> {
    let mut rules = rules![
        lower_cumsum,
        lower_gather_nd,
        lower_set_diagonal,
        lower_segment_sum,
        lower_real_transform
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
    let axis = build::axis(rw, axis);
    rw.replace_with(tfl::Cumsum { input: x, axis, exclusive, reverse })
}

fn lower_gather_nd(rw: &mut Rewriter, gather: tf::GatherNd) -> Rewrite {
    let tf::GatherNd { params, indices, bad_indices_policy } = gather;
    require!(matches!(bad_indices_policy.as_deref(), None | Some("" | "DEFAULT")));
    let positions = rw.ty(indices).term()?;
    require!(positions.dim(-1)? != Dim::new(0));
    rw.replace_with(tfl::GatherNd { params, indices })
}

fn lower_set_diagonal(rw: &mut Rewriter, op: tf::MatrixSetDiagV3) -> Rewrite {
    require!(rw.term(op.k)?.ints()?.iter().all(|&offset| offset == 0));
    rw.replace_with(tfl::MatrixSetDiag { input: op.input, diagonal: op.diagonal })
}

/// `SegmentSum` becomes an unsorted segment sum over `max(ids) + 1` segments. LiteRT's sorted one allows no gap among
/// the ids.
fn lower_segment_sum(
    rw: &mut Rewriter,
    tf::SegmentSum { data, segment_ids }: tf::SegmentSum,
) -> Rewrite {
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let data = l.trace(data)?;
    let ids = l.trace(segment_ids)?.convert(DType::I32)?;
    let last =
        ids.reduce(tensorkiln_ir::tensor::Binary::Max, &[0], false)?.clamp(-1.0, f64::INFINITY)?;
    let count = Term::of_size(DType::I32, l.as_size(&last.offset(1.0)?)?);
    l.replace_by(&[data.segments(tensorkiln_ir::tensor::Binary::Add, &ids, &count)?])
}

/// `RFFT` and `RFFT2D` become `rfft2d`, whose kernel transforms two axes with lengths that are powers of two.
fn lower_real_transform(rw: &mut Rewriter, op: OpId) -> Rewrite {
    require!(rw.is::<tf::RFFT>(op) || rw.is::<tf::RFFT2D>(op));
    let mut input = rw.operands(op)[0];
    let lengths = rw.term(rw.operands(op)[1])?.sizes()?;
    let is_fit = |length: &usize| length.is_power_of_two() && *length > 1;
    require!(check_root(rw)?[0].dtype() == DType::C64 && lengths.iter().all(is_fit));
    if let [height, width] = lengths[..] {
        let fft_length = build::axes(rw, &[height, width])?;
        return rw.replace_with(tfl::Rfft2d { input, fft_length });
    }
    let &[length] = &lengths[..] else { return Err(Declined::NO_MATCH) };
    let dim = build::ints(rw, [-2])?;
    let fft_length = build::axes(rw, &[1, length])?;
    input = rw.add(tfl::ExpandDims { input, dim })?;
    let spectra = rw.add(tfl::Rfft2d { input, fft_length })?;
    let mut l = Lowering::new(rw, &tfl::TARGET);
    let spectra = l.trace(spectra)?.squeeze(&[-2])?;
    l.replace_by(&[spectra])
}
