//! The composites that become custom ops, and the options that their kernels read.

use tensorkiln_ir::AttrValue;
use tfl::KernelOptions;

use super::*;

pub(super) const DETECTION: &str = "TFLite_Detection_PostProcess";
const DETECTION_COUNTS: [&str; 3] = ["max_detections", "max_classes_per_detection", "num_classes"];
const DETECTION_NUMBERS: [&str; 6] =
    ["nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"];
/// The attribute by which any function asks to be a custom op.
const FUSABLE: &str = "tfl_fusable_op";

pub(super) fn options<'a>(
    entries: impl IntoIterator<Item = (&'a str, Attr)>,
) -> Result<KernelOptions, Declined> {
    let (options, left_out) = KernelOptions::map(entries);
    require!(left_out.is_empty(), "a kernel cannot read its options {left_out:?}");
    Ok(options)
}

/// The entry `name` of `attrs`, which must be a `T`.
pub(super) fn entry<'a, T: AttrValue>(
    attrs: &Attrs,
    name: &'a str,
) -> Result<(&'a str, Attr), Declined> {
    let lacks = || Declined::because(format!("it needs {} as '{name}'", T::description()));
    Ok((name, attrs.get::<T>(name).ok_or_else(lacks)?.into_attr()))
}

/// The options of SSD's post-processing, if a `function` with these attributes implements it.
pub(super) fn detection_attrs(function: &Attrs) -> Option<&Attrs> {
    let FuncAttr { name, attrs } = function.attr(IMPLEMENTS)?.downcast()?;
    (name.as_str() == DETECTION).then_some(attrs)
}

impl Composite<'_, '_> {
    pub(super) fn custom_op(&mut self, code: &str, custom_option: KernelOptions) -> Vec<Value> {
        let input = self.arguments.clone();
        self.only_op(tfl::Custom { input, custom_code: code.to_owned(), custom_option })
    }

    /// Also makes the function say that it implements `code`.
    fn renamed_custom_op(&mut self, code: &str, options: KernelOptions) -> Vec<Value> {
        self.attrs.set(IMPLEMENTS, Attr::from(code));
        self.custom_op(code, options)
    }

    fn has_arity(&self, arguments: usize, results: usize) -> bool {
        self.arguments.len() == arguments && self.results.len() == results
    }

    /// The post-processing of SSD, which decodes boxes and suppresses those that overlap.
    pub(super) fn detection(&mut self, attrs: &Attrs) -> Fused {
        let counts = DETECTION_COUNTS.map(|name| entry::<i64>(attrs, name));
        let numbers = DETECTION_NUMBERS.map(|name| entry::<f32>(attrs, name));
        let entries: Result<Vec<_>, _> = counts.into_iter().chain(numbers).collect();
        let (Ok(mut entries), true) = (entries, self.has_arity(3, 4)) else { return Ok(None) };
        let (name, is_regular) = entry::<bool>(attrs, "use_regular_nms")?;
        entries.push((name, i64::from(is_regular == Attr::Bool(true)).into_attr()));
        Ok(Some(self.renamed_custom_op(DETECTION, options(entries)?)))
    }

    pub(super) fn stand_in_for_detection(&mut self) -> Fused {
        let Some(attrs) = detection_attrs(&self.attrs).cloned() else { return Ok(None) };
        let fused = self.detection(&attrs)?;
        require!(
            fused.is_some(),
            "{DETECTION} needs 3 arguments, 4 results, the integers {DETECTION_COUNTS:?} and the floats {DETECTION_NUMBERS:?}"
        );
        Ok(fused)
    }

    pub(super) fn max_unpooling(&mut self, attrs: &Attrs) -> Option<Vec<Value>> {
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
        self.has_arity(2, 1).then(|| self.renamed_custom_op("MaxUnpooling2D", options))
    }

    pub(super) fn image_warp(&mut self) -> Option<Vec<Value>> {
        let is_image =
            |ty: &Type| ty.term().is_ok_and(|it| it.dtype() == DType::F32 && it.rank() == Ok(4));
        let fits = self.has_arity(2, 1)
            && self.rw.types(&self.arguments).iter().chain(self.results).all(is_image);
        fits.then(|| self.renamed_custom_op("DenseImageWarp", KernelOptions::default()))
    }

    pub(super) fn fusable_op(&mut self, code: &str, attrs: &Attrs) -> Fused {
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
        Ok(Some(self.custom_op(code, options)))
    }
}
