//! SSD's post-processing, which LiteRT has as a custom op.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::dialects::tf_type::FuncAttr;
use tensorkiln_ir::pass::{Anchor, Pass};
use tensorkiln_ir::{Attr, AttrValue, Attrs, OpId, require};

use super::composites::{Composite, Fused, IMPLEMENTS, entry, options, replace_bodies};

/// The name of the custom op, and of what its stand-in implements.
pub const DETECTION: &str = "TFLite_Detection_PostProcess";
const DETECTION_COUNTS: [&str; 3] = ["max_detections", "max_classes_per_detection", "num_classes"];
const DETECTION_NUMBERS: [&str; 6] =
    ["nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"];

/// Makes each function that implements [`DETECTION`] one custom op. Its exporter gives that function a body
/// which only returns zeros, so one that does not fit is an error.
pub static FUSE_DETECTION: Pass = Pass::new(
    "tfl-fuse-detection-post-process",
    Anchor::Module,
    "Replace the stand-in for SSD's post-processing with LiteRT's custom op",
    |ir, module, _| {
        let is_detection = |&function: &OpId| detection_attrs(ir.attrs(function)).is_some();
        let stand_ins = Vec::from_iter(Func::all_in(ir, module).into_iter().filter(is_detection));
        if !stand_ins.is_empty() {
            ir.atomically(|ir| {
                replace_bodies(ir, module, stand_ins, &|composite| {
                    composite.stand_in_for_detection()
                })
            })?;
        }
        Ok(())
    },
);

/// The options of SSD's post-processing, if a `function` with these attributes implements it.
fn detection_attrs(function: &Attrs) -> Option<&Attrs> {
    let FuncAttr { name, attrs } = function.attr(IMPLEMENTS)?.downcast()?;
    (name.as_str() == DETECTION).then_some(attrs)
}

impl Composite<'_, '_> {
    /// The post-processing of SSD, which decodes boxes and suppresses those that overlap.
    /// `attrs` are its options.
    pub fn detection(&mut self, attrs: &Attrs) -> Fused {
        let counts = DETECTION_COUNTS.map(|name| entry::<i64>(attrs, name));
        let numbers = DETECTION_NUMBERS.map(|name| entry::<f32>(attrs, name));
        let entries: Result<Vec<_>, _> = counts.into_iter().chain(numbers).collect();
        let (Ok(mut entries), true) = (entries, self.has_arity(3, 4)) else { return Ok(None) };
        let (name, is_regular) = entry::<bool>(attrs, "use_regular_nms")?;
        entries.push((name, i64::from(is_regular == Attr::Bool(true)).into_attr()));
        Ok(Some(self.renamed_custom_op(DETECTION, options(entries)?)))
    }

    fn stand_in_for_detection(&mut self) -> Fused {
        let Some(attrs) = detection_attrs(&self.attrs).cloned() else { return Ok(None) };
        let fused = self.detection(&attrs)?;
        require!(
            fused.is_some(),
            "{DETECTION} needs 3 arguments, 4 results, the integers {DETECTION_COUNTS:?} and the floats {DETECTION_NUMBERS:?}"
        );
        Ok(fused)
    }
}
