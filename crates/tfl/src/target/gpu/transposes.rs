//! Decomposes a transpose of any rank into a few of rank 4.

use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::{require, rules};

use super::kernels::Misshapen;
use super::views::{RANK, axis_of};
use crate::Transpose;
use crate::target::views::{lifted, replace_reshaped, reshaped, sizes, transposed};

pub(super) fn rules() -> Vec<Rule> {
    rules![transpose_in_four_axes]
}

/// An axis that the transpose has yet to put in place.
#[derive(Clone, Copy)]
struct MovingAxis {
    size: usize,
    /// Where it belongs.
    goal: usize,
}

/// Axes that stay neighbours move as one. If more than four such runs are left, each transpose
/// brings some of them together.
fn transpose_in_four_axes(rw: &mut Rewriter, Misshapen(op): Misshapen<Transpose>) -> Rewrite {
    let own = sizes(rw, op.input)?;
    let mut value = op.input;
    let listed = rw.known(op.perm)?.ints()?.into_iter().map(|axis| axis_of(rw, value, axis));
    let mut order = listed.collect::<Result<Vec<_>, _>>()?;
    require!(order.len() == own.len());
    order.retain(|&axis| own[axis] != 1);
    let moving_axis = |axis: usize| {
        Some(MovingAxis { size: own[axis], goal: order.iter().position(|&source| source == axis)? })
    };
    let moving = (0..own.len()).filter(|&axis| own[axis] != 1).map(moving_axis);
    let mut axes = moving.collect::<Option<Vec<_>>>().matched()?;
    while runs(&axes).len() > 1 {
        let (blocks, order) = best_move(&axes).matched()?;
        let size = |block: &&[MovingAxis]| block.iter().map(|axis| axis.size).product();
        let added = RANK - blocks.len();
        let image =
            reshaped(rw, value, &lifted(&Vec::from_iter(blocks.iter().map(size)), 1, RANK))?;
        let whole: Vec<usize> = (0..added).chain(order.iter().map(|at| at + added)).collect();
        value = transposed(rw, image, &whole)?;
        axes = moved(&blocks, &order);
    }
    replace_reshaped(rw, value)
}

fn runs(axes: &[MovingAxis]) -> Vec<&[MovingAxis]> {
    axes.chunk_by(|a, b| a.goal + 1 == b.goal).collect()
}

fn moved(blocks: &[&[MovingAxis]], order: &[usize]) -> Vec<MovingAxis> {
    order.iter().flat_map(|&at| blocks[at]).copied().collect()
}

/// The cut into at most four blocks, and the order of those, that leaves the fewest runs. It leaves
/// fewer than before, since three cuts suffice to put any run behind the one that it follows.
fn best_move(axes: &[MovingAxis]) -> Option<(Vec<&[MovingAxis]>, Vec<usize>)> {
    let whole = runs(axes);
    if whole.len() <= RANK {
        let mut order = Vec::from_iter(0..whole.len());
        order.sort_by_key(|&at| whole[at][0].goal);
        return Some((whole, order));
    }
    let seams =
        &Vec::from_iter((1..axes.len()).filter(|&at| axes[at - 1].goal + 1 != axes[at].goal));
    let after = |start: usize| seams.iter().copied().filter(move |&at| at > start);
    let cuts = after(0).flat_map(|a| after(a).flat_map(move |b| after(b).map(move |c| [a, b, c])));
    let orders: Vec<Vec<usize>> = (0..RANK.pow(RANK as u32))
        .map(|code| (0..RANK as u32).rev().map(|digit| code / RANK.pow(digit) % RANK).collect())
        .filter(|order: &Vec<usize>| (0..RANK).all(|at| order.contains(&at)))
        .collect();
    cuts.map(|[a, b, c]| [&axes[..a], &axes[a..b], &axes[b..c], &axes[c..]])
        .flat_map(|blocks| orders.iter().map(move |order| (blocks, order)))
        .min_by_key(|(blocks, order)| runs(&moved(blocks, order)).len())
        .map(|(blocks, order)| (blocks.to_vec(), order.clone()))
}
