//! Dot products, triangular solves and Fourier transforms.

use tensorkiln_ir::tensor::Contraction;
use tensorkiln_ir::text::{List, ParseResult, Parser, Printer, Syntax};
use tensorkiln_ir::{AttrValue, Attrs, OpState};

use super::prelude::*;
use super::syntax::{parse_ending, print_ending, short, spelled};

pub(super) const OPS: OpList =
    ops![Dot, DotGeneral, Einsum, UnaryEinsum, Cholesky, TriangularSolve, Fft];

/// The operands of a product in the result's type, in which it accumulates.
pub(super) fn factors(
    m: &Math,
    operands: [Value; 2],
    precision: &Option<Vec<Precision>>,
) -> Result<[Term; 2]> {
    ensure!(
        precision.as_ref().is_none_or(|each| each.len() <= 2),
        "there is one precision per operand"
    );
    let [x, y] = operands.map(|operand| m[operand].convert(m.result_dtype()?));
    Ok([x?, y?])
}

/// The product of vectors or matrices.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.dot", pure, implements(Semantics), with = DOT_SYNTAX)]
pub struct Dot {
    /// The left operand.
    pub lhs: Value,
    /// The right operand.
    pub rhs: Value,
    /// For each operand, a hint on trading accuracy for speed.
    pub precision_config: Option<Vec<Precision>>,
}

impl Semantics for Dot {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [x, y] = factors(m, [self.lhs, self.rhs], &self.precision_config)?;
        ensure!(
            matches!((x.rank()?, y.rank()?), (1 | 2, 1 | 2)),
            "the operands must be vectors or matrices"
        );
        Ok(x.dot(&y, Contraction { batch: Vec::new(), summed: vec![[x.rank()? - 1, 0]] })?.into())
    }
}

/// The product over any pairs of axes.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.dot_general", pure, implements(Semantics), with = DOT_SYNTAX)]
pub struct DotGeneral {
    /// The left operand.
    pub lhs: Value,
    /// The right operand.
    pub rhs: Value,
    /// The axes that are batched and contracted.
    pub dot_dimension_numbers: DotDims,
    /// For each operand, a hint on trading accuracy for speed.
    pub precision_config: Option<Vec<Precision>>,
    /// How hardware should compute the product.
    pub algorithm: Option<DotAlgorithm>,
}

impl Semantics for DotGeneral {
    fn define(&self, m: &Math) -> Result<Terms> {
        let [x, y] = factors(m, [self.lhs, self.rhs], &self.precision_config)?;
        let dims = &self.dot_dimension_numbers;
        if let Some(algorithm) = &self.algorithm {
            let counts = [
                algorithm.lhs_component_count,
                algorithm.rhs_component_count,
                algorithm.num_primitive_operations,
            ];
            ensure!(
                counts.iter().all(|&count| count > 0),
                "an algorithm's counts must be positive"
            );
            let is_default = self
                .precision_config
                .iter()
                .flatten()
                .all(|&precision| precision == Precision::Default);
            ensure!(is_default, "an algorithm excludes a precision");
        }
        let pairs = |left: &Ints, right: &Ints| -> Result<Vec<_>> {
            ensure!(
                left.len() == right.len(),
                "the axes {:?} and {:?} must come in pairs",
                left.0,
                right.0
            );
            Ok(left
                .axes(x.rank()?)?
                .into_iter()
                .zip(right.axes(y.rank()?)?)
                .map(Into::into)
                .collect())
        };
        let batch = pairs(&dims.lhs_batching_dimensions, &dims.rhs_batching_dimensions)?;
        let summed = pairs(&dims.lhs_contracting_dimensions, &dims.rhs_contracting_dimensions)?;
        Ok(x.dot(&y, Contraction { batch, summed })?.into())
    }
}

/// `%a, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1], precision = [HIGH, HIGH],
/// algorithm = <...> : signature`, where any clause may be missing.
const DOT_SYNTAX: Syntax = Syntax::Custom { parse: parse_dot, print: print_dot };

fn parse_dot(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    let operands = p.operands()?;
    let mut axes = Attrs::new();
    while p.eat(",") {
        let clause = p.word();
        p.expect("=")?;
        match clause.map(|clause| (clause, clause.strip_suffix("_dims"))) {
            Some(("precision", _)) => {
                state.attrs.set("precision_config", p.delimited(["[", "]"], short::<Precision>)?)
            }
            Some(("algorithm", _)) => state.attrs.set("algorithm", DotAlgorithm::SCHEMA.parse(p)?),
            Some((_, Some(role @ ("batching" | "contracting")))) => {
                axes.set(&format!("lhs_{role}_dimensions"), short::<Ints>(p)?);
                p.expect("x")?;
                axes.set(&format!("rhs_{role}_dimensions"), short::<Ints>(p)?);
            }
            _ => {
                return p.fail(
                    "expected batching_dims, contracting_dims, precision or algorithm before this",
                );
            }
        }
    }
    if let Some(dims) = (DotDims::SCHEMA.build)(&axes).filter(|_| state.def == DotGeneral::def()) {
        state.attrs.set("dot_dimension_numbers", dims);
    }
    parse_ending(p, state, &operands)
}

fn print_dot(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let attrs = p.ir().attrs(op);
    let operands = p.ir().operands(op);
    p.space().values(operands);
    if let Some(dims) = attrs.get::<DotDims>("dot_dimension_numbers") {
        if !dims.lhs_batching_dimensions.is_empty() || !dims.rhs_batching_dimensions.is_empty() {
            p.text(format_args!(
                ", batching_dims = {:?} x {:?}",
                dims.lhs_batching_dimensions.0, dims.rhs_batching_dimensions.0
            ));
        }
        p.text(format_args!(
            ", contracting_dims = {:?} x {:?}",
            dims.lhs_contracting_dimensions.0, dims.rhs_contracting_dimensions.0
        ));
    }
    if let Some(each) = attrs.get::<Vec<Precision>>("precision_config") {
        p.text(format_args!(", precision = [{}]", List(each.iter().copied().map(spelled))));
    }
    if let Some(algorithm) = attrs.get::<DotAlgorithm>("algorithm") {
        p.text(format_args!(
            ", algorithm = <{}>",
            algorithm.into_attr().downcast::<Record>()?.spell()
        ));
    }
    print_ending(p, op, &["dot_dimension_numbers", "precision_config", "algorithm"])
}

/// Einstein's summation of two tensors.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.einsum", pure, implements(Semantics))]
#[op(syntax = "{operands}, config = {einsum_config} {attrs} : {signature}")]
pub struct Einsum {
    /// The left operand.
    pub lhs: Value,
    /// The right operand.
    pub rhs: Value,
    /// Such as `ab,bc->ac`.
    pub einsum_config: String,
}

impl Semantics for Einsum {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(Term::einsum(&self.einsum_config, &factors(m, [self.lhs, self.rhs], &None)?)?.into())
    }
}

/// Einstein's summation of one tensor.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.unary_einsum", pure, implements(Semantics))]
#[op(syntax = "{operand}, config = {einsum_config} {attrs} : {signature}")]
pub struct UnaryEinsum {
    /// The input.
    pub operand: Value,
    /// Such as `ab->a`.
    pub einsum_config: String,
}

impl Semantics for UnaryEinsum {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(Term::einsum(&self.einsum_config, &[m[self.operand].clone()])?.into())
    }
}

/// Swaps the last two axes if `swaps`.
fn flipped(x: &Term, swaps: bool) -> Result<Term> {
    if swaps { x.move_axis(x.axis(-2)?, x.axis(-1)?) } else { Ok(x.clone()) }
}

/// The triangular factor of each positive definite matrix.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.cholesky", pure, implements(Semantics))]
#[op(syntax = "{a}{?, lower = {lower}?} {attrs} : {type}")]
pub struct Cholesky {
    /// The matrices, in the last two axes.
    pub a: Value,
    /// Whether the lower triangle is read and given, or the upper.
    #[op(default)]
    pub lower: bool,
}

impl Semantics for Cholesky {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(flipped(&flipped(&m[self.a], !self.lower)?.cholesky()?, !self.lower)?.into())
    }
}

/// Solves `a · x = b` or `x · a = b` for triangular matrices `a`.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.triangular_solve", pure, implements(Semantics))]
pub struct TriangularSolve {
    /// The matrices, in the last two axes.
    pub a: Value,
    /// The right-hand sides.
    pub b: Value,
    /// Whether the system is `a · x = b`.
    pub left_side: bool,
    /// Whether the lower triangle of `a` is read, or the upper.
    pub lower: bool,
    /// Whether the diagonal of `a` is taken to be ones.
    pub unit_diagonal: bool,
    /// What is done to `a` first.
    pub transpose_a: Transposition,
}

impl Semantics for TriangularSolve {
    fn define(&self, m: &Math) -> Result<Terms> {
        // `x · a = b` is `aᵀ · xᵀ = bᵀ`, and an upper triangle is a lower one with its axes reversed.
        let swaps = (self.transpose_a != Transposition::None) == self.left_side;
        let a = if self.transpose_a == Transposition::Adjoint {
            m[self.a].conjugate()?
        } else {
            m[self.a].clone()
        };
        let a = flipped(&a, swaps)?;
        let b = flipped(&m[self.b], !self.left_side)?;
        let reversed = |x: &Term, axes: &[i64]| {
            x.reverse(&x.axes(if self.lower == swaps { axes } else { &[] })?)
        };
        let x = reversed(&a, &[-2, -1])?.substitute(&reversed(&b, &[-2])?, self.unit_diagonal)?;
        Ok(flipped(&reversed(&x, &[-2])?, !self.left_side)?.into())
    }
}

/// A Fourier transform along the last one to three axes.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.fft", pure, implements(Semantics))]
#[op(syntax = "{operand}, type = {fft_type}, length = {fft_length} {attrs} : {signature}")]
pub struct Fft {
    /// The input.
    pub operand: Value,
    /// The direction, and whether the signal is real.
    pub fft_type: FftType,
    /// The signal's size along each transformed axis.
    pub fft_length: Ints,
}

impl Semantics for Fft {
    fn define(&self, m: &Math) -> Result<Terms> {
        let x = &m[self.operand];
        let mut lengths = self.fft_length.dims()?;
        let rank = x.rank()?;
        let count = lengths.len();
        ensure!(
            (1..=rank.min(3)).contains(&count),
            "a transform is along one to three of the axes"
        );
        let first = rank - count;
        let length = lengths[count - 1].known()?;
        if self.fft_type == FftType::InverseReal {
            lengths[count - 1] = Dim::UNKNOWN;
        }
        let sized = || x.with_shape(&Shape::new([&x.dims()?[..first], &lengths].concat()));
        Ok(match self.fft_type {
            FftType::Forward => x.fourier_along(first..rank, false)?,
            FftType::Inverse => x.fourier_along(first..rank, true)?,
            FftType::Real => sized()?.real_fourier()?.fourier_along(first..rank - 1, false)?,
            FftType::InverseReal => {
                sized()?.fourier_along(first..rank - 1, true)?.inverse_real_fourier(length)?
            }
        }
        .into())
    }
}
