//! The `nn` ops for which LiteRT's GPU accelerator has a kernel, which it finds by a composite's name.
//!
//! Attention is not among them. In LiteRT-LM 0.18 the kernel of `odml.scaled_dot_product_attention` gives other
//! tokens than its decomposition does.

use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::rewrite::{Driver, Matched, Rewrite, Rewriter};
use tensorkiln_ir::{Attr, Attrs, OpState, require, rules};
use tensorkiln_nn as nn;
use tensorkiln_tfl as tfl;

use super::layers::require_floats;

/// Wraps each such op in its composite. The op becomes the decomposition, and is legalized there.
pub static OUTLINE_COMPOSITES: Pass = Pass::new(
    "tfl-outline-composites",
    Anchor::Function,
    "Wrap each RMS norm in the composite for which LiteRT's GPU accelerator has a kernel",
    |ir, function, _| {
        Driver::new(rules![rms_norm]).without_folding().run(ir, function)?;
        Ok(())
    },
);

/// A norm along the last axis, with a gain per channel and no centre, becomes `odml.rms_norm(x, gain)`.
fn rms_norm(rw: &mut Rewriter, norm: nn::Norm) -> Rewrite {
    require_floats(rw)?;
    require!(!rw.ancestors(rw.root()).any(|outer| rw.is::<tfl::Composite>(outer)));
    let x = rw.ty(norm.input).term()?;
    let gain = norm.gain.filter(|_| !norm.centered && norm.offset.is_none()).matched()?;
    require!(x.rank()? <= 4 && x.axes(&norm.axes)? == [x.axis(-1)?]);
    require!(rw.ty(gain).term()?.dims()? == [x.dim(-1)?]);

    let inputs = vec![norm.input, gain];
    let decomposition = rw.add_body(&rw.types(&inputs), |rw, arguments| {
        let inner = nn::Norm { input: arguments[0], gain: Some(arguments[1]), ..norm.clone() };
        Ok(tfl::Yield { operands: vec![rw.add(inner)?] })
    })?;
    let attrs = Attrs::new().with("epsilon", norm.epsilon);
    let (options, _) =
        tfl::KernelOptions::map(attrs.iter().map(|(key, value)| (key, value.clone())));
    let mut state = OpState::of(tfl::Composite { inputs, decomposition });
    state.attrs = Attrs::new()
        .with("name", "odml.rms_norm".to_owned())
        .with("composite_attributes", Attr::String(options.0));
    rw.replace_with_state(state)
}
