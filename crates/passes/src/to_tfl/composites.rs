//! The `nn` ops for which LiteRT's GPU accelerator has a kernel, which it finds by a composite's name.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Driver, Matched, Rewrite, Rewriter};
use tensorkiln_ir::{Attr, Attrs, Op, OpState, Value, require, rules};
use tensorkiln_nn as nn;
use tensorkiln_tfl as tfl;

use super::layers::require_floats;

/// Each op becomes the decomposition of its composite, and is legalized there.
pub static OUTLINE_COMPOSITES: Pass = Pass::new(
    "tfl-outline-composites",
    Anchor::Function,
    "Wrap RMS norms and attention over a cache in the composites of LiteRT's GPU accelerator",
    |ir, function, _| {
        Driver::new(rules![rms_norm, attention]).without_folding().run(ir, function)?;
        Ok(())
    },
);

fn rms_norm(rw: &mut Rewriter, norm: nn::Norm) -> Rewrite {
    let x = rw.ty(norm.input).term()?;
    let gain = norm.gain.filter(|_| !norm.centered && norm.offset.is_none()).matched()?;
    require!(x.rank()? <= 4 && x.axes(&norm.axes)? == [x.axis(-1)?]);
    require!(rw.ty(gain).term()?.dims()? == [x.dim(-1)?]);
    let attrs = Attrs::new().with("epsilon", norm.epsilon);
    wrap(rw, "odml.rms_norm", attrs, [norm.input, gain], |[input, gain]| nn::Norm {
        input,
        gain: Some(gain),
        ..norm.clone()
    })
}

fn attention(rw: &mut Rewriter, op: nn::CacheAttention) -> Rewrite {
    require!(op.by_position);
    let attrs = Attrs::new().with("scale", op.scale as f32);
    let inputs = [op.query, op.keys, op.values, op.mask];
    wrap(rw, "odml.scaled_dot_product_attention", attrs, inputs, |[query, keys, values, mask]| {
        nn::CacheAttention { query, keys, values, mask, ..op }
    })
}

fn wrap<const COUNT: usize, T: Op>(
    rw: &mut Rewriter,
    name: &str,
    attrs: Attrs,
    inputs: [Value; COUNT],
    decomposition: impl Fn([Value; COUNT]) -> T,
) -> Rewrite {
    require_floats(rw)?;
    require!(!rw.ancestors(rw.root()).any(|outer| rw.is::<tfl::Composite>(outer)));
    let body = rw.add_body(&rw.types(&inputs), |rw, arguments| {
        let result = rw.add(decomposition(std::array::from_fn(|at| arguments[at])))?;
        Ok(tfl::Yield { operands: vec![result] })
    })?;
    let (options, _) =
        tfl::KernelOptions::map(attrs.iter().map(|(key, value)| (key, value.clone())));
    let mut state = OpState::of(tfl::Composite { inputs: inputs.into(), decomposition: body });
    state.attrs = Attrs::new()
        .with("name", name.to_owned())
        .with("composite_attributes", Attr::String(options.0));
    rw.replace_with_state(state)
}
