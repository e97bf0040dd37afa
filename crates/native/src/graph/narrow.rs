//! Integer products on their narrow operands. The zero points leave the inner loop (Jacob et al., 2018):
//!
//! `Σ (x - a)(w - b) = Σ xw - a Σ w - b Σ x + abK`
//!
//! That holds modulo the width of the sums, if a convolution pads with `a`. With known weights, the second
//! term joins the bias.

use tensorkiln_ir::tensor::primitive::{Convolution, Primitive};
use tensorkiln_ir::tensor::{Binary, DType, Dim, Result, Tensor, Term};

use super::builder::Builder;
use super::{Interval, NodeId};
use crate::emit::microkernels;

/// The numbers `stored - zero`.
struct Factor {
    stored: Term,
    zero: i64,
}

impl Factor {
    /// The same numbers in another type, which has as many bits or more.
    fn stored_as(self, dtype: DType) -> Result<Self> {
        if dtype.bits() > self.stored.dtype().bits() || dtype == self.stored.dtype() {
            return Ok(Self { stored: self.stored.convert(dtype)?, zero: self.zero });
        }
        let bits = self.stored.bitcast(dtype)?;
        let half = if dtype.is_signed() { -128 } else { 128 };
        Ok(Self { stored: bits.xor(&bits.integer(half))?, zero: self.zero + half })
    }

    /// Known integers in the fewest bits that hold them.
    fn of_constant(tensor: &Tensor) -> Result<Option<Self>> {
        let values = tensor.unrepeated().to_vec::<i64>().into_iter().map(i128::from);
        let Some(range) = Interval::spanning(values) else { return Ok(None) };
        let (dtype, zero) = match range {
            _ if range.is_within(-8, 7) => (DType::I4, 0),
            _ if range.is_within(-128, 127) => (DType::I8, 0),
            _ if range.greatest - range.least < 256 => (DType::I8, -128 - range.least as i64),
            _ if range.is_within(i16::MIN.into(), i16::MAX.into()) => (DType::I16, 0),
            _ => return Ok(None),
        };
        let wide = Term::from(tensor.clone());
        Ok(Some(Self { stored: wide.add(&wide.integer(zero))?.convert(dtype)?, zero }))
    }
}

impl Builder<'_> {
    /// The product of integers that were widened for it, if `primitive` is one.
    pub(super) fn narrow_product(
        &mut self,
        primitive: &Primitive,
        operands: &[NodeId],
        result: &Term,
    ) -> Result<Option<Term>> {
        let wide = result.dtype();
        let is_product = matches!(primitive, Primitive::Convolution(_) | Primitive::Contraction(_));
        if !is_product || !matches!(wide, DType::I32 | DType::I64) {
            return Ok(None);
        }
        let Some(mut x) = self.factor(operands[0])? else { return Ok(None) };
        let Some(mut w) = self.factor(operands[1])? else { return Ok(None) };
        let groups = match primitive {
            Primitive::Convolution(_) => {
                x.stored.dim(-1)?.known()? / w.stored.dim(-2)?.known()?.max(1)
            }
            _ => 1,
        };
        if w.stored.dtype() == DType::U8 {
            w = w.stored_as(DType::I8)?;
        }
        // A sum of the input for each group would double the work.
        if groups > 1 && w.zero != 0 {
            let dtype = if w.stored.dtype().bits() <= 8 { DType::I16 } else { DType::I32 };
            let stored = w.stored.convert(dtype)?;
            w = Factor { stored: stored.sub(&stored.integer(w.zero))?, zero: 0 };
        }
        let sums =
            if wide == DType::I64 && !fits_32_bits(primitive, &x, &w)? { wide } else { DType::I32 };
        let is_depthwise = groups > 1 && w.stored.dim(-2)? == Dim::ONE;
        let dot = microkernels::of(self.machine).dot(x.stored.dtype());
        if let Some(dot) = dot.filter(|_| sums == DType::I32 && !is_depthwise) {
            x = x.stored_as(dot.input)?;
        }

        let mut total = self.product(primitive, &x, &w.stored, sums)?.convert(wide)?;
        let mut correct = |sum: Term, factor: i64| -> Result<()> {
            total = total.add(&sum.convert(wide)?.mul(&total.integer(-factor))?)?;
            Ok(())
        };
        let [x_ones, w_ones] = ones(primitive, [&x.stored, &w.stored])?;
        if w.zero != 0 {
            correct(self.product(primitive, &x, &w_ones, wide)?, w.zero)?;
        }
        if x.zero != 0 {
            let centered = w.stored.convert(wide)?;
            let centered = centered.sub(&centered.integer(w.zero))?;
            let sum = match primitive {
                Primitive::Contraction(_) => primitive.apply(&[x_ones.convert(wide)?, centered])?,
                _ => centered.sum(&Vec::from_iter(0..centered.rank()? - 1), false)?,
            };
            correct(sum, x.zero)?;
        }
        Ok(Some(total))
    }

    fn factor(&self, id: NodeId) -> Result<Option<Factor>> {
        if let Some(tensor) = self.nodes[id].constant() {
            return Factor::of_constant(tensor);
        }
        let (widened, zero) = match self.operands_of(id, Binary::Sub) {
            Some(&[widened, zero]) if self.nodes[widened].sizes == self.nodes[id].sizes => {
                (widened, self.number(zero))
            }
            _ => (id, Some(0.0)),
        };
        let node = &self.nodes[widened];
        let (Some(Primitive::Convert(_)), Some(zero)) = (node.primitive(), zero) else {
            return Ok(None);
        };
        let stored = self.known_term(node.operands[0]);
        let fits = |(least, greatest)| (least..=greatest).contains(&(zero as i128));
        let is_narrow = matches!(stored.dtype(), DType::I4 | DType::I8 | DType::U8 | DType::I16);
        let is_factor = is_narrow && stored.dtype().integer_range().is_some_and(fits);
        Ok(is_factor.then_some(Factor { stored, zero: zero as i64 }))
    }

    /// `Σ xw` on the stored integers, in `sums`.
    fn product(
        &mut self,
        primitive: &Primitive,
        x: &Factor,
        w: &Term,
        sums: DType,
    ) -> Result<Term> {
        let typed = [&x.stored, w].map(|operand| Term::unknown(sums, operand.shape().clone()));
        let shape = primitive.apply(&typed)?.shape().clone();
        let mut operands = vec![self.node(&x.stored)?, self.node(w)?];
        if matches!(primitive, Primitive::Convolution(_)) {
            operands.push(self.node(&x.stored.integer(x.zero))?);
        }
        let id = self.plain_step(primitive.clone(), operands, sums, &shape)?;
        Ok(self.term(id))
    }
}

/// For each operand, ones in its place that have no axes of their own.
fn ones(primitive: &Primitive, operands: [&Term; 2]) -> Result<[Term; 2]> {
    let ones = |side: usize| {
        let mut dims = operands[side].dims()?.to_vec();
        let own = match primitive {
            Primitive::Contraction(contraction) => contraction.axes(side, dims.len())[1].clone(),
            _ => vec![dims.len() - 1],
        };
        own.into_iter().for_each(|axis| dims[axis] = Dim::ONE);
        Term::from(Tensor::scalar(DType::I8, 1_i64)).broadcast_to(&dims)
    };
    Ok([ones(0)?, ones(1)?])
}

/// Whether no sum of `xw` can leave 32 bits, whatever `x` holds.
fn fits_32_bits(primitive: &Primitive, x: &Factor, w: &Factor) -> Result<bool> {
    let summed = match primitive {
        Primitive::Contraction(contraction) => contraction.axes(1, w.stored.rank()?)[2].clone(),
        Primitive::Convolution(Convolution(windows)) => Vec::from_iter(0..=windows.len()),
        _ => return Ok(false),
    };
    let reach =
        |dtype: DType| dtype.integer_range().map_or(0, |(least, greatest)| greatest.max(-least));
    let magnitudes = match w.stored.tensor() {
        Ok(_) => w.stored.convert(DType::I64)?.abs()?,
        Err(_) => {
            let greatest = Tensor::scalar(DType::I64, reach(w.stored.dtype()) as i64);
            Term::from(greatest).broadcast_to(w.stored.dims()?)?
        }
    };
    let sums = magnitudes.sum(&summed, false)?.tensor()?.to_vec::<i64>();
    Ok(sums.into_iter().all(|sum| i128::from(sum) * reach(x.stored.dtype()) <= i32::MAX.into()))
}
