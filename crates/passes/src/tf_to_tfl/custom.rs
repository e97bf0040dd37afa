//! The ops that nothing converts, left for kernels that the application registers.

use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{Attrs, Ir, Op, OpId};
use {tensorkiln_tf_dialect as tf, tensorkiln_tfl as tfl};

/// Turns each `tf` op of an unknown kind into a custom op of its name, whose options are a
/// FlexBuffers map of its attributes.
pub(crate) static TO_CUSTOM_OPS: Pass =
    Pass::new("tfl-raise-custom-ops", Anchor::Function, "Turn unknown tf ops into custom ops", run);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    let is_own =
        |name: &str| !name.starts_with('_') && !["device", tf::IS_STATELESS].contains(&name);
    for op in ir.walk(function) {
        let is_plain = ir.regions(op).is_empty() && ir.symbols_named_by(op).is_empty();
        if is_plain && ir.def(op).is_in(&tf::DIALECT) && !ir.def(op).is_declared() {
            let own = ir.attrs(op).iter().filter(|(name, _)| is_own(name));
            let (options, _) =
                tfl::KernelOptions::map(own.map(|(name, attr)| (name, attr.clone())));
            *ir.attrs_mut(op) = Attrs::new()
                .with("custom_code", ir.def(op).short_name().to_owned())
                .with("custom_option", options);
            ir.set_def(op, tfl::Custom::def());
        }
    }
    Ok(())
}
