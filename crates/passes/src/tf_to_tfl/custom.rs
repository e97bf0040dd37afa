//! The ops that nothing converts, left for kernels that the application registers.

use flexbuffers::{Builder, MapBuilder, Pushable};
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::{Attr, Attrs, Ir, Op, OpId};
use {tensorkiln_tf_dialect as tf, tensorkiln_tfl as tfl};

/// Turns each `tf` op of an unknown kind into a custom op of its name, whose options are a
/// FlexBuffers map of its attributes.
pub static TO_CUSTOM_OPS: Pass =
    Pass::new("tfl-raise-custom-ops", Anchor::Function, "Turn unknown tf ops into custom ops", run);

fn run(ir: &mut Ir, function: OpId, _: &mut Context<'_>) -> PassResult {
    for op in ir.walk(function) {
        let is_plain = ir.regions(op).is_empty() && ir.symbols_named_by(op).is_empty();
        if is_plain && ir.def(op).is_in(&tf::DIALECT) && !ir.def(op).is_declared() {
            let options = Attr::String(options(ir.attrs(op)).into());
            *ir.attrs_mut(op) = Attrs::new()
                .with("custom_code", ir.def(op).short_name().to_owned())
                .with("custom_option", options);
            ir.set_def(op, tfl::Custom::def());
        }
    }
    Ok(())
}

fn options(attrs: &Attrs) -> Vec<u8> {
    let mut builder = Builder::default();
    let mut map = builder.start_map();
    let is_own = |name: &str| {
        !name.starts_with('_')
            && !name.contains('\0')
            && !["device", tf::IS_STATELESS].contains(&name)
    };
    for (name, _) in attrs.iter().filter(|(name, _)| is_own(name)) {
        let _ = put::<bool>(&mut map, attrs, name)
            || put::<i64>(&mut map, attrs, name)
            || put::<f32>(&mut map, attrs, name)
            || put_text(&mut map, attrs, name);
    }
    map.end_map();
    builder.take_buffer()
}

/// Adds the attribute if it is a `T` or a list of them, and gives whether it is.
fn put<T: tensorkiln_ir::AttrValue + Pushable>(
    map: &mut MapBuilder,
    attrs: &Attrs,
    name: &str,
) -> bool {
    if let Some(items) = attrs.get::<Vec<T>>(name) {
        let mut list = map.start_vector(name);
        items.into_iter().for_each(|item| list.push(item));
        return true;
    }
    attrs.get::<T>(name).map(|value| map.push(name, value)).is_some()
}

fn put_text(map: &mut MapBuilder, attrs: &Attrs, name: &str) -> bool {
    if let Some(items) = attrs.get::<Vec<String>>(name) {
        let mut list = map.start_vector(name);
        items.iter().for_each(|item| list.push(item.as_str()));
        return true;
    }
    attrs.get::<String>(name).map(|text| map.push(name, text.as_str())).is_some()
}
