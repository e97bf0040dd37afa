//! How ops work on transposed operands. See [`tensorkiln_ir::layout`].

use tensorkiln_ir::layout::{Permutation, Relayout, Transposition};
use tensorkiln_ir::rewrite::{Declined, Matched, Rewriter};
use tensorkiln_ir::tensor::{DType, Tensor, Term};
use tensorkiln_ir::{Ir, OpState, Value, require};

use super::*;

type Outcome = Result<Vec<Permutation>, Declined>;

fn add_axes(rw: &mut Rewriter<'_>, dtype: DType, axes: &[usize]) -> Value {
    Const::add(rw, Tensor::vector(dtype, axes.iter().map(|&axis| axis as i64).collect()))
}

impl Transpose {
    /// A transpose of `x`, whose permutation is a new constant of `dtype`.
    pub fn of(rw: &mut Rewriter<'_>, x: Value, by: &Permutation, dtype: DType) -> OpState {
        OpState::of(Self { x, perm: add_axes(rw, dtype, by.axes()) })
    }
}

impl Transposition for Transpose {
    fn permutation(&self, ir: &Ir) -> Option<Permutation> {
        Permutation::new(Term::from(ir.constant(self.perm)?.clone()).ints().ok()?)
    }

    fn like(&self, rw: &mut Rewriter<'_>, x: Value, by: &Permutation) -> OpState {
        Self::of(rw, x, by, rw.ty(self.perm).dtype().unwrap_or(DType::I64))
    }
}

impl DataFormat {
    /// The other format of an image, and the transposition that leads to it.
    pub fn other(self) -> Option<(Self, Permutation)> {
        match self {
            Self::Nhwc => Some((Self::Nchw, Permutation::new(Self::TO_NCHW)?)),
            Self::Nchw => Some((Self::Nhwc, Permutation::new(Self::TO_NHWC)?)),
            Self::Ndhwc | Self::Ncdhw => None,
        }
    }

    /// Gives an op of this format the other, if `by` leads to that.
    fn switch(self, state: &mut OpState, by: &Permutation) -> Result<Self, Declined> {
        let (other, _) = self.other().filter(|(_, leading)| leading == by).matched()?;
        state.attrs.set("data_format", other);
        for (name, per_axis) in
            [("ksize", 1), ("strides", 1), ("dilations", 1), ("explicit_paddings", 2)]
        {
            if let Some(list) = state.attrs.get::<Vec<i64>>(name).filter(|list| !list.is_empty()) {
                let groups: Vec<&[i64]> = list.chunks(per_axis).collect();
                state.attrs.set(name, by.apply(&groups).matched()?.concat());
            }
        }
        Ok(other)
    }
}

macro_rules! by_data_format {
    ($($($op:ident)+: $operands:expr => $results:literal;)*) => {$($(
        impl Relayout for $op {
            fn laid_out(&self) -> Vec<usize> {
                $operands.to_vec()
            }

            fn permute(&self, _: &mut Rewriter<'_>, state: &mut OpState, by: &Permutation) -> Outcome {
                self.data_format.switch(state, by)?;
                Ok(std::iter::repeat_n(by.clone(), $results).collect())
            }
        }
    )+)*};
}

by_data_format! {
    Conv2D DepthwiseConv2dNative MaxPool AvgPool: [0] => 1;
    FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3: [0] => 1;
    FusedBatchNormGradV3: [0, 1] => 1;
    // A filter has one layout in either format, so its sizes stay as they are.
    Conv2DBackpropFilter: [0, 2] => 0;
}

impl Relayout for BiasAdd {
    fn laid_out(&self) -> Vec<usize> {
        vec![0]
    }

    fn permute(&self, rw: &mut Rewriter<'_>, state: &mut OpState, by: &Permutation) -> Outcome {
        // Its formats stand for any rank.
        require!(rw.ty(self.value).term()?.rank()? == by.axes().len());
        self.data_format.switch(state, by)?;
        Ok(vec![by.clone()])
    }
}

impl Relayout for Conv2DBackpropInput {
    fn laid_out(&self) -> Vec<usize> {
        vec![2]
    }

    fn permute(&self, rw: &mut Rewriter<'_>, state: &mut OpState, by: &Permutation) -> Outcome {
        let formats = [self.data_format, self.data_format.switch(state, by)?];
        let [src_format, dst_format] = formats.map(|format| format.as_str().to_owned());
        let sizes = DataFormatVecPermute { x: self.input_sizes, src_format, dst_format };
        state.operands[0] = rw.add_typed(sizes, rw.ty(self.input_sizes));
        Ok(vec![by.clone()])
    }
}

macro_rules! reductions {
    ($($op:ident)*) => {$(
        impl Relayout for $op {
            fn laid_out(&self) -> Vec<usize> {
                vec![0]
            }

            fn permute(&self, rw: &mut Rewriter<'_>, state: &mut OpState, by: &Permutation) -> Outcome {
                let reduced = permute_axes(rw, &mut state.operands[1], by)?;
                Ok(vec![if self.keep_dims { by.clone() } else { by.without(&reduced) }])
            }
        }
    )*};
}

reductions!(Sum Prod Max Min All Any Mean);

/// Replaces a constant list of axes with the places that they go to, and gives the axes.
fn permute_axes(
    rw: &mut Rewriter<'_>,
    list: &mut Value,
    by: &Permutation,
) -> Result<Vec<usize>, Declined> {
    let places = by.inverse();
    let image = Term::unknown(DType::F32, tensorkiln_ir::tensor::Shape::of_rank(by.axes().len()));
    let axes = rw.known(*list)?.ints()?.into_iter().map(|axis| image.axis(axis));
    let axes = axes.collect::<Result<Vec<_>, _>>()?;
    *list = add_axes(rw, DType::I32, &Vec::from_iter(axes.iter().map(|&axis| places.axes()[axis])));
    Ok(axes)
}

impl Relayout for Pad {
    fn laid_out(&self) -> Vec<usize> {
        vec![0]
    }

    fn permute(&self, rw: &mut Rewriter<'_>, state: &mut OpState, by: &Permutation) -> Outcome {
        let rows = by.apply(&rw.known(self.paddings)?.to_paddings()?).matched()?;
        let amounts = rows.concat().into_iter().map(|amount| i32::try_from(amount).map(i64::from));
        let amounts = Tensor::vector(DType::I32, amounts.collect::<Result<_, _>>().ok().matched()?);
        let paddings = Term::from(amounts).reshape(rw.known(self.paddings)?.dims()?)?;
        state.operands[1] = Const::add(rw, paddings.tensor()?.clone());
        Ok(vec![by.clone()])
    }
}
