//! MediaPipe's transposed convolution, which had a bias before the built-in op did.

use tensorkiln_ir::require;
use tensorkiln_ir::rewrite::{Declined, Lowering, Rewriter};
use tensorkiln_ir::tensor::{Dim, Error};

use super::{Custom, padding};
use crate::ops::listed::exactly;
use crate::ops::prelude::*;
use crate::ops::windows;
use crate::{Activation, Padding, TARGET, TransposeConv};

pub(super) const CODE: &str = "Convolution2DTransposeBias";

/// The built-in op with the same operands and options. Its `output_shape` is still to be set.
fn builtin(op: &Custom) -> Result<TransposeConv> {
    let [input, weights, bias] = exactly(&op.input)?;
    let [code, stride_w, stride_h] = op.fields()?;
    Ok(TransposeConv {
        output_shape: input,
        weights,
        input,
        bias,
        padding: padding(code)?,
        stride_h,
        stride_w,
        activation: Activation::None,
    })
}

/// The sizes of the result. Several fit a stride. XNNPACK and the GPU take the `declared` ones,
/// and MediaPipe's own kernel has a rule that is used where those do not fit.
fn sizes(conv: &TransposeConv, x: &Term, weights: &Term, declared: &Term) -> Result<[Dim; 4]> {
    let input: [Dim; 4] = x.dims_array()?;
    let filter: [Dim; 4] = weights.dims_array()?;
    let windows = windows(conv.padding, [conv.stride_h, conv.stride_w], [1, 1])?;
    let length = |axis: usize| {
        let window = windows[axis - 1];
        let Some(last) = input[axis].get().map(|size| size.saturating_sub(1)) else {
            return Ok(Dim::UNKNOWN);
        };
        let stated = declared.dims_array::<4>().map_or(Dim::UNKNOWN, |dims| dims[axis]);
        if window.positions(stated, filter[axis]) == Ok(input[axis]) {
            return Ok(stated);
        }
        let taps = filter[axis].known()?;
        let rest =
            if conv.padding == Padding::Same { taps.min(last % window.stride + 1) } else { taps };
        let size = last.checked_mul(window.stride).and_then(|start| start.checked_add(rest));
        size.map(Dim::new).ok_or_else(|| Error::Invalid("its result is too large".into()))
    };
    Ok([input[0], length(1)?, length(2)?, filter[0]])
}

pub(super) fn define(op: &Custom, m: &Math) -> Result<Terms> {
    let [x, weights, _] = op.floats(m)?;
    let conv = builtin(op)?;
    conv.with_sizes(m, &sizes(&conv, x, weights, &m.declared()?)?)
}

impl Custom {
    /// Adds the built-in layer that computes the root of `rw`, which is this op.
    pub(crate) fn as_layer(&self, rw: &mut Rewriter) -> Result<Value, Declined> {
        require!(self.custom_code == CODE && rw.results(rw.root()).len() == 1);
        rw.infer_types(rw.root())?;
        let conv = builtin(self)?;
        let [x, weights, declared] = [conv.input, conv.weights, rw.output()].map(|x| rw.ty(x));
        require!([x, weights, declared].iter().all(|ty| ty.dtype() == Some(F32)));
        let mut l = Lowering::new(rw, &TARGET);
        let x = l.trace(conv.input)?;
        let output_shape =
            l.write_sizes(&sizes(&conv, &x, &weights.term()?, &declared.term()?)?)?;
        rw.add(TransposeConv { output_shape, ..conv })
    }
}
