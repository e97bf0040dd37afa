//! The composites that become custom ops, and the options that their kernels read.

use tensorkiln_ir::AttrValue;
use tfl::KernelOptions;

use super::*;

/// The attribute by which any function asks to be a custom op.
const FUSABLE: &str = "tfl_fusable_op";

pub(super) fn max_unpooling(composite: &mut Composite, attrs: &Attrs) -> Option<Vec<Value>> {
    let pair = |name| <[i32; 2]>::try_from(attrs.get::<Vec<i32>>(name)?).ok();
    let [height, width] = pair("pool_size")?;
    let [stride_y, stride_x] = pair("strides")?;
    let padding = match attrs.attr("padding")?.as_str()? {
        "SAME" => 1,
        "VALID" => 2,
        _ => return None,
    };
    // The kernel reads a `TfLitePoolParams`, which ends in an activation and four computed paddings.
    let fields = [padding, stride_x, stride_y, width, height, 0, 0, 0, 0, 0];
    let options = KernelOptions(fields.map(i32::to_le_bytes).concat().into());
    composite.has_arity(2, 1).then(|| composite.renamed_custom_op("MaxUnpooling2D", options))
}

pub(super) fn image_warp(composite: &mut Composite) -> Option<Vec<Value>> {
    let is_image =
        |ty: &Type| ty.term().is_ok_and(|term| term.dtype() == DType::F32 && term.rank() == Ok(4));
    let fits = composite.has_arity(2, 1)
        && composite.rw.types(&composite.arguments).iter().chain(composite.results).all(is_image);
    fits.then(|| composite.renamed_custom_op("DenseImageWarp", KernelOptions::default()))
}

pub(super) fn fusable_op(composite: &mut Composite, code: &str, attrs: &Attrs) -> Fused {
    if attrs.get(FUSABLE) != Some(true) {
        return Ok(None);
    }
    let entries =
        attrs.iter().filter(|&(name, _)| name != FUSABLE).map(|(name, attr)| match *attr {
            // Kernels are written for TensorFlow, which stores the one bit as a signed integer.
            Attr::Bool(flag) => Ok((name, (-i64::from(flag)).into_attr())),
            Attr::Array(_) => Err(Declined::because(format!("its option '{name}' is a list"))),
            _ => Ok((name, attr.clone())),
        });
    let options = options(entries.collect::<Result<Vec<_>, _>>()?)?;
    Ok(Some(composite.custom_op(code, options)))
}
