//! Simplifies shape arithmetic, reshapes and broadcasts, by value numbering on symbolic shapes.

mod analysis;
mod scaling;
mod upsampling;

use std::iter::{successors, zip};

use rustc_hash::FxHashMap;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::sizes::{Polynomial, Sizes};
use tensorkiln_ir::tensor::{Dim, Shape, Tensor};
use tensorkiln_ir::{Ir, OpId, OpState, Type, Value, require};

pub(crate) use analysis::behind;
use scaling::{Scaled, own_op_count};
pub use upsampling::CONVOLVE_TO_UPSAMPLE;

use super::optimize::before_broadcast;
use crate::builtin::Builtin;
use crate::kernels;
use crate::{
    Broadcasts, Concatenation, ExpandDims, FullyConnected, Pack, Reshape, SelectV2, Squeeze,
};

/// Computes each list of sizes once, and drops the reshapes and broadcasts that change no size.
pub static FOLD_SIZES: Pass = Pass::new(
    "tfl-fold-sizes",
    Anchor::Function,
    "Fold the arithmetic on unknown sizes, and the reshapes that it proves needless",
    run,
);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let mut folder = Folder::default();
    for op in ir.walk(function) {
        analysis::visit(&mut folder.sizes, ir, op);
        folder.refine(ir, op);
        if ir.results(op).len() != 1 || Builtin::of(ir, op).is_none() || !ir.is_removable(op) {
            continue;
        }
        let steps = [
            Folder::available_list,
            Folder::scaled_shape,
            Folder::without_reshape,
            Folder::dense_layer,
            Folder::without_broadcast,
        ];
        let old = ir.result(op);
        let mut simpler = steps.into_iter().filter_map(|step| {
            Rewriter::before(ir, op, |rw| {
                let new = step(&mut folder, rw)?;
                require!(!rw.needs_cast(old, new));
                Ok(new)
            })
            .ok()
        });
        if let Some(new) = simpler.next() {
            folder.sizes.equate(old, new);
            ir.replace_uses(old, new);
        } else if ir.is::<crate::Shape>(op) {
            folder.shapes.push(old);
        }
    }
    erase_dead_ops(ir, function);
    Ok(())
}

fn erase_dead_ops(ir: &mut Ir, function: OpId) {
    for op in ir.walk(function).into_iter().skip(1).rev() {
        if ir.is_dead(op) {
            ir.erase(op);
        }
    }
}

#[derive(Default)]
struct Folder {
    sizes: Sizes,
    /// The value that holds each list.
    lists: FxHashMap<(Type, Vec<Polynomial>), Value>,
    /// The shapes that ops have read.
    shapes: Vec<Value>,
}

impl Folder {
    /// Writes the sizes that have turned out to be constant into the types.
    fn refine(&mut self, ir: &mut Ir, op: OpId) {
        for result in ir.results(op).to_vec() {
            let ty = ir.ty(result);
            if ty.shape().is_some_and(|shape| shape.sizes().is_none())
                && let Some(sizes) = self.sizes.shape(ir, result)
                && ir.uses(result).all(|used| {
                    Builtin::of(ir, used.user).is_some() && ir.regions(used.user).is_empty()
                })
            {
                let dims =
                    sizes.iter().map(|size| size.constant().map_or(Dim::UNKNOWN, Dim::from_signed));
                ir.set_type(result, Type::tensor(Shape::new(dims), ty.element()));
            }
        }
    }

    /// A list of sizes becomes a constant, or an earlier value with the same symbolic elements.
    fn available_list(&mut self, rw: &mut Rewriter) -> Result<Value, Declined> {
        let list = rw.output();
        let ty = rw.ty(rw.output()).term()?;
        let elements = self.sizes.elements(rw, list).matched()?;
        if let Some(known) = elements.iter().map(Polynomial::constant).collect() {
            let sizes = ty.shape().sizes().matched()?;
            return Ok(rw.add_constant(Tensor::from_values(ty.dtype(), &sizes, known)?));
        }
        let first = self.lists.entry((rw.ty(list), elements)).or_insert(list);
        if !is_available(rw, *first) {
            *first = list;
        }
        (*first != list).then_some(*first).matched()
    }

    /// A packed or concatenated list of sizes becomes `shape * factors + offsets`, if that needs fewer ops. Resizes and
    /// transposed convolutions take such lists.
    fn scaled_shape(&mut self, rw: &mut Rewriter) -> Result<Value, Declined> {
        require!(rw.is::<Pack>(rw.root()) || rw.is::<Concatenation>(rw.root()));
        let list = rw.output();
        let ty = rw.ty(rw.output());
        let wanted = self.sizes.elements(rw, list).matched()?;
        require!(ty.term()?.rank()? == 1);
        let mut ways = Vec::new();
        for &shape in self.shapes.iter().rev().take(NEAR) {
            if rw.ty(shape).element() == ty.element()
                && !rw.is_unused(shape)
                && is_available(rw, shape)
            {
                let sizes = self.sizes.elements(rw, shape).unwrap_or_default();
                ways.extend(Scaled::all(shape, &sizes, &wanted));
            }
        }
        let best = ways.into_iter().min_by_key(Scaled::op_count).matched()?;
        require!(best.op_count() < own_op_count(rw, list, 3));
        let scaled = best.build(rw)?;
        self.lists.insert((ty, wanted), scaled);
        Ok(scaled)
    }

    /// `reshape(x)` or `broadcast(x)` becomes `x`, or an existing reshape of it, if the symbolic shapes are equal.
    fn without_reshape(&mut self, rw: &mut Rewriter) -> Result<Value, Declined> {
        let input = before_reshape(rw, rw.output())
            .or_else(|| before_broadcast(rw, rw.output()))
            .matched()?;
        let wanted = self.sizes.shape(rw, rw.output()).matched()?;
        self.view(rw, input, &wanted).matched()
    }

    /// `reshape(dense(reshape(x)))` becomes `dense(x, keep_num_dims)`, if `x` has the result's leading axes.
    fn dense_layer(&mut self, rw: &mut Rewriter) -> Result<Value, Declined> {
        let dense: FullyConnected =
            rw.single_use_producer(before_reshape(rw, rw.output()).matched()?)?;
        let [channels, depth] = rw.ty(dense.filter).term()?.dims_array()?.map(Dim::signed);
        let mut wanted = self.sizes.shape(rw, rw.output()).matched()?;
        require!(channels > 0 && depth > 0 && wanted.pop() == Some(channels.into()));
        wanted.push(depth.into());
        let input = self.view(rw, dense.input, &wanted).matched()?;
        Ok(rw.add_typed(FullyConnected { input, keep_num_dims: true, ..dense }, rw.ty(rw.output())))
    }

    /// `op(broadcast(x), y)` becomes `op(x, y)`, if the operands still broadcast to the same symbolic shape.
    fn without_broadcast(&mut self, rw: &mut Rewriter) -> Result<Value, Declined> {
        let op = rw.root();
        let ty = rw.ty(rw.output());
        require!(rw.def(op).get::<Broadcasts>().is_some() || rw.is::<SelectV2>(op));
        let mut state: OpState = rw.state(op);
        for index in 0..state.operands.len() {
            let Some(source) = before_broadcast(rw, state.operands[index]) else { continue };
            let repeated = std::mem::replace(&mut state.operands[index], source);
            if !self.together_span(rw, &state.operands, repeated).unwrap_or(false) {
                state.operands[index] = repeated;
            }
        }
        require!(state.operands[..] != *rw.operands(op));
        let new = rw.add_state(state.returning(&[ty]));
        require!(kernels::exists_for(rw, new));
        Ok(rw.result(new))
    }

    /// Whether each axis of `whole` is also an axis of one of the `parts`.
    fn together_span(&mut self, ir: &Ir, parts: &[Value], whole: Value) -> Option<bool> {
        let mut missing: Vec<_> = self.sizes.shape(ir, whole)?.into_iter().map(Some).collect();
        for &part in parts {
            for (wanted, size) in
                zip(missing.iter_mut().rev(), self.sizes.shape(ir, part)?.iter().rev())
            {
                wanted.take_if(|wanted| wanted == size || wanted.constant() == Some(1));
            }
        }
        Some(missing.iter().all(Option::is_none))
    }

    /// A value before the root that has the elements of `value` under the shape `wanted`.
    fn view(&mut self, rw: &Rewriter, value: Value, wanted: &[Polynomial]) -> Option<Value> {
        let origins: Vec<_> =
            successors(Some(value), |&view| before_reshape(rw, view)).take(NEAR).collect();
        let reshaped = origins.iter().flat_map(|&origin| {
            let results = rw.users(origin).take(NEAR).flat_map(|user| rw.results(user));
            results.filter(move |&&view| {
                before_reshape(rw, view) == Some(origin) && is_available(rw, view)
            })
        });
        let mut views = origins.iter().rev().chain(reshaped).copied();
        views.find(|&view| self.sizes.shape(rw, view).as_deref() == Some(wanted))
    }
}

/// How many reshapes and users are searched, which keeps the pass linear.
const NEAR: usize = 16;

fn before_reshape(ir: &Ir, value: Value) -> Option<Value> {
    let op = ir.defining_op(value)?;
    (ir.is::<Reshape>(op) || ir.is::<ExpandDims>(op) || ir.is::<Squeeze>(op))
        .then(|| ir.operands(op)[0])
}

/// Whether the root may use the result `value`.
fn is_available(rw: &Rewriter, value: Value) -> bool {
    let user = rw.defining_block(value).and_then(|block| rw.ancestor_in(block, rw.root()));
    rw.defining_op(value)
        .zip(user)
        .is_some_and(|(producer, user)| producer != user && rw.is_before(producer, user))
}
