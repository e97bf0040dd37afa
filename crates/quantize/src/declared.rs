//! What a model says about its own quantization, besides the scales of its activations.

use tensorkiln_ir::dialects::quant::Uniform;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Attr, Ir};

use crate::program::{computing_ops, tensors_of};
use crate::ties::kernel_type;
use crate::weights::step_limits;
use crate::{Granularity, WeightFormat};

/// The attribute of a module that lists the scales with which its weights were trained. Those weights
/// are floats that lie on such a grid, so that every rewrite can treat them as it does any others.
pub(crate) const DECLARED_SCALES: &str = "quant.declared_scales";
/// Lists the lengths of the blocks of weights that have 4 bits. 0 stands for whole channels.
const DECLARED_NIBBLES: &str = "quant.declared_nibbles";
pub(crate) const DECLARED_DYNAMIC: &str = "quant.declared_dynamic";

/// How a model that is quantized already stores its weights. A module holds it as attributes.
#[derive(Clone, Debug, Default)]
pub struct Declared {
    /// The per-tensor and per-channel scales. [`of`](Self::of) sorts them.
    pub(crate) scales: Vec<f32>,
    nibbles: Vec<i64>,
    /// Whether layers round their inputs as they run.
    pub is_dynamic: bool,
}

impl Declared {
    /// Notes the type that some weights had.
    pub fn add_weights(&mut self, uniform: &Uniform) {
        let [least, greatest] = step_limits(uniform.storage, uniform.mapping());
        let length = uniform.blocks.map_or(0, |blocks| blocks.length as i64);
        // Training counts its steps from the least, where files count them from zero.
        if (-8..0).contains(&least) && greatest < 8 && !self.nibbles.contains(&length) {
            self.nibbles.push(length);
        }
        if uniform.blocks.is_none() {
            self.scales.extend(uniform.mappings.iter().map(|mapping| mapping.scale as f32));
        }
    }

    /// Stores it in the outermost module.
    pub fn attach(self, ir: &mut Ir) {
        let root = ir.root();
        let attrs = ir.attrs_mut(root);
        attrs.set(DECLARED_SCALES, Attr::Dense(Tensor::vector(DType::F32, self.scales).into()));
        if !self.nibbles.is_empty() {
            attrs.set(DECLARED_NIBBLES, self.nibbles);
        }
        if self.is_dynamic {
            attrs.set(DECLARED_DYNAMIC, ());
        }
    }

    pub(crate) fn of(ir: &Ir) -> Self {
        let attrs = ir.attrs(ir.root());
        let Some(Attr::Dense(scales)) = attrs.attr(DECLARED_SCALES) else { return Self::default() };
        let mut scales: Vec<f32> = scales.tensor().to_vec();
        scales.retain(|scale| scale.is_normal() && *scale > 0.0);
        scales.sort_by(f32::total_cmp);
        scales.dedup();
        Self {
            scales,
            nibbles: attrs.get(DECLARED_NIBBLES).unwrap_or_default(),
            is_dynamic: attrs.contains(DECLARED_DYNAMIC),
        }
    }

    pub(crate) fn remove(ir: &mut Ir) {
        let root = ir.root();
        for name in [DECLARED_SCALES, DECLARED_NIBBLES, DECLARED_DYNAMIC] {
            ir.attrs_mut(root).remove(name);
        }
    }

    /// The formats of 4 bits that weights of `sizes` may have had, the most compact first.
    pub(crate) fn nibble_formats(&self, sizes: &[usize]) -> Vec<WeightFormat> {
        let mut lengths =
            Vec::from_iter(self.nibbles.iter().filter_map(|&length| usize::try_from(length).ok()));
        lengths.retain(|&length| {
            length == 0 || matches!(sizes, [_, columns] if columns % length == 0)
        });
        lengths.sort_by_key(|&length| std::cmp::Reverse(length.wrapping_sub(1)));
        let granularity =
            |length| if length == 0 { Granularity::Channel } else { Granularity::Block(length) };
        lengths
            .into_iter()
            .map(|length| WeightFormat {
                bits: 4,
                granularity: granularity(length),
                ..WeightFormat::INT8
            })
            .collect()
    }
}

/// The bits of each activation whose type the program declares.
pub(crate) fn declared_widths(ir: &Ir) -> Vec<u32> {
    let values = computing_ops(ir).into_iter().flat_map(|op| tensors_of(ir, op));
    values.filter_map(|value| Some(kernel_type(ir, value)?.storage.bits)).collect()
}
