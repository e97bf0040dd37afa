//! Elementwise arithmetic, and conversions between element types.

use tensorkiln_ir::interfaces::{Pointwise, Quantization};
use tensorkiln_ir::tensor::Comparison;
use tensorkiln_ir::text::Syntax;

use super::prelude::*;
use super::syntax::{parse_ending_or, print_ending};

pub(super) const OPS: OpList = ops![Complex, BitcastConvert, ReducePrecision];

/// Declares ops that apply a [`Pointwise`] function, with or without a `result_accuracy`.
macro_rules! functions {
    ($($name:ident $text:literal ($($operand:ident),+) $($accuracy:ident)? = $kind:ident::$function:ident, $takes:ident $(, $flag:ident)?;)*) => {
        pub(super) const FUNCTIONS: OpList = ops![$($name),*];
        $(
            #[doc = concat!("[`", stringify!($kind), "::", stringify!($function), "`] at each position.")]
            #[derive(Clone, Debug, Op)]
            #[op(name = concat!("stablehlo.", $text), pure, elementwise, $($flag,)? implements(Semantics))]
            #[op(syntax = "{operands} {attrs} : {type}")]
            #[op(with = Pointwise::$kind($kind::$function), with = Takes::$takes)]
            pub struct $name {
                $(#[doc = concat!("The operand `", stringify!($operand), "`.")] pub $operand: Value,)+
                $(#[doc = "How accurate the result must be."] pub $accuracy: Option<Accuracy>,)?
            }

            impl Semantics for $name {
                fn define(&self, m: &Math) -> Result<Terms> {
                    Ok(apply(Pointwise::$kind($kind::$function), &[$(&m[self.$operand]),+])?.into())
                }
            }
        )*
    };
}

functions! {
    Abs "abs" (operand) = Unary::Abs, SIGNED;
    Cbrt "cbrt" (operand) result_accuracy = Unary::Cbrt, INEXACT;
    Ceil "ceil" (operand) = Unary::Ceil, FLOATS;
    Cosine "cosine" (operand) result_accuracy = Unary::Cos, INEXACT;
    Exponential "exponential" (operand) result_accuracy = Unary::Exp, INEXACT;
    ExponentialMinusOne "exponential_minus_one" (operand) result_accuracy = Unary::Expm1, INEXACT;
    Floor "floor" (operand) = Unary::Floor, FLOATS;
    Log "log" (operand) result_accuracy = Unary::Log, INEXACT;
    LogPlusOne "log_plus_one" (operand) result_accuracy = Unary::Log1p, INEXACT;
    Logistic "logistic" (operand) result_accuracy = Unary::Logistic, INEXACT;
    Negate "negate" (operand) = Unary::Neg, NUMBERS;
    Not "not" (operand) = Unary::Not, BITS;
    RoundNearestAfz "round_nearest_afz" (operand) = Unary::RoundAway, FLOATS;
    RoundNearestEven "round_nearest_even" (operand) = Unary::Round, FLOATS;
    Rsqrt "rsqrt" (operand) result_accuracy = Unary::Rsqrt, INEXACT;
    Sign "sign" (operand) = Unary::Sign, SIGNED;
    Sine "sine" (operand) result_accuracy = Unary::Sin, INEXACT;
    Sqrt "sqrt" (operand) result_accuracy = Unary::Sqrt, INEXACT;
    Tan "tan" (operand) result_accuracy = Unary::Tan, INEXACT;
    Tanh "tanh" (operand) result_accuracy = Unary::Tanh, INEXACT;
    Add "add" (lhs, rhs) = Binary::Add, ANY, commutative;
    And "and" (lhs, rhs) = Binary::And, BITS, commutative;
    Atan2 "atan2" (lhs, rhs) = Binary::Atan2, INEXACT;
    Divide "divide" (lhs, rhs) = Binary::Div, NUMBERS;
    Maximum "maximum" (lhs, rhs) = Binary::Max, ANY, commutative;
    Minimum "minimum" (lhs, rhs) = Binary::Min, ANY, commutative;
    Multiply "multiply" (lhs, rhs) = Binary::Mul, ANY, commutative;
    Or "or" (lhs, rhs) = Binary::Or, BITS, commutative;
    Power "power" (lhs, rhs) = Binary::Pow, NUMBERS;
    Remainder "remainder" (lhs, rhs) = Binary::Rem, NUMBERS;
    ShiftLeft "shift_left" (lhs, rhs) = Binary::ShiftLeft, INTEGERS;
    Subtract "subtract" (lhs, rhs) = Binary::Sub, NUMBERS;
    Xor "xor" (lhs, rhs) = Binary::Xor, BITS, commutative;
}

/// `function` as XLA has it. Unlike the primitives, it gives every pair of integers a result.
pub(crate) fn apply(function: Pointwise, operands: &[&Term]) -> Result<Term> {
    use Binary::*;
    let (function, x, y) = match (function, operands) {
        (Pointwise::Unary(Unary::Abs), [x]) => return x.magnitude(),
        (Pointwise::Binary(function), &[x, y]) => (function, x, y),
        _ => return function.apply(operands),
    };
    let may_hold = |test: Result<Term>| {
        test.map(|flags| {
            Some(flags).filter(|flags| {
                !flags.tensor().is_ok_and(|all| !all.unrepeated().to_vec::<i64>().contains(&1))
            })
        })
    };
    match function {
        Add | Max if x.dtype() == DType::Bool => x.or(y),
        Mul | Min if x.dtype() == DType::Bool => x.and(y),
        Rem if x.dtype().is_complex() => Err(Error::Unsupported("a complex remainder".into())),
        Div | Rem
            if x.dtype().is_integer()
                && let Some(by_zero) = may_hold(y.equals(0.0))? =>
        {
            let otherwise = x.binary(function, &by_zero.select(&y.integer(1), y)?)?;
            by_zero.select(&if function == Div { x.integer(-1) } else { x.clone() }, &otherwise)
        }
        Pow if x.dtype().is_signed()
            && let Some(is_inverse) = may_hold(y.is_below(0.0))? =>
        {
            // Only 1 and -1 have an integer inverse, and then the exponent's parity decides.
            let power = x.binary(Pow, &is_inverse.select(&y.and(&y.integer(1))?, y)?)?;
            let vanishes = is_inverse
                .and(&x.unary(Unary::Abs)?.compare(Comparison::NotEqual, &x.integer(1))?)?;
            vanishes.select(&x.integer(0), &power)
        }
        _ => x.binary(function, y),
    }
}

elementwise_formulas! { crate::DIALECT, "stablehlo.", "{operands} {attrs} : {type}", m;
    /// Converts to the result's element type.
    Convert "convert": ANY = |operand| operand.convert(m.result_dtype()?)?;
    /// The number of zero bits above the highest that is set.
    CountLeadingZeros "count_leading_zeros": INTEGERS = |operand| operand.leading_zeros()?;
    /// The number of bits that are set.
    Popcnt "popcnt": INTEGERS = |operand| operand.count_ones()?;
    /// The real part.
    Real "real": INEXACT = |operand| operand.parts()?[0].clone();
    /// The imaginary part.
    Imag "imag": INEXACT = |operand| operand.parts()?[1].clone();
    /// Whether a float is neither infinite nor NaN.
    IsFinite "is_finite": FLOATS = |x| {
        // Some narrow formats have no infinity to compare with.
        let wide = if x.dtype().bits() < 16 { x.convert(DType::F32)? } else { x.clone() };
        wide.unary(Unary::Abs)?.is_below(f64::INFINITY)?
    };
    /// Shifts right, filling with the top bit.
    ShiftRightArithmetic "shift_right_arithmetic": INTEGERS = |lhs, rhs| shift_right(lhs, rhs, true)?;
    /// Shifts right, filling with zeros.
    ShiftRightLogical "shift_right_logical": INTEGERS = |lhs, rhs| shift_right(lhs, rhs, false)?;
    /// The same numbers, quantized as the result's type says.
    #[op(implements(Verify), with = Quantization::Cast)]
    UniformQuantize "uniform_quantize": FLOATS = |operand| operand.clone();
    /// The numbers that quantized elements stand for.
    #[op(implements(Verify), with = Quantization::Cast)]
    UniformDequantize "uniform_dequantize": FLOATS = |operand| operand.clone();
}

pub(crate) fn shift_right(x: &Term, distance: &Term, arithmetic: bool) -> Result<Term> {
    ensure!(x.dtype() == distance.dtype(), "the operands must have one element type");
    x.shift_right(distance, arithmetic)
}

impl Verify for UniformQuantize {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        check!(v.ty(v.result(op)).quantization().is_some(), "needs a quantized result");
        Ok(())
    }
}

impl Verify for UniformDequantize {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let quantized =
            [self.operand, v.result(op)].map(|value| v.ty(value).quantization().is_some());
        check!(quantized == [true, false], "needs a quantized operand and a float result");
        Ok(())
    }
}

/// Complex numbers from their parts.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.complex", pure, elementwise, implements(Semantics), with = COMPLEX_SYNTAX)]
pub struct Complex {
    /// The real parts.
    pub lhs: Value,
    /// The imaginary parts.
    pub rhs: Value,
}

fn part_type(complex: Type) -> Option<Type> {
    Some(complex.with_element(complex.dtype()?.complex_part()?))
}

/// `%re, %im : type of the result`
const COMPLEX_SYNTAX: Syntax = Syntax::Custom {
    parse: |p, state| {
        let operands = p.operands()?;
        parse_ending_or(p, state, &operands, |p| {
            let ty = p.ty()?;
            part_type(ty).map_or_else(
                || p.fail(format!("{ty} is not complex")),
                |part| Ok((vec![part; 2], vec![ty])),
            )
        })
    },
    print: |p, op| {
        let ir = p.ir();
        let ty = ir.ty(ir.result(op));
        p.space().values(ir.operands(op));
        if ir.types(ir.operands(op)) != [part_type(ty)?; 2] {
            return print_ending(p, op, &[]);
        }
        p.attrs(op, &[]).text(" : ").text(ty);
        Some(())
    },
};

impl Semantics for Complex {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.lhs].with_imaginary(&m[self.rhs])?.into())
    }
}

/// The same bits as the result's element type. If the widths differ, the last axis makes up for it.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.bitcast_convert", pure, implements(Semantics), with = Quantization::Bitcast)]
#[op(syntax = "{operand} {attrs} : {signature}")]
pub struct BitcastConvert {
    /// The input.
    pub operand: Value,
}

impl Semantics for BitcastConvert {
    fn define(&self, m: &Math) -> Result<Terms> {
        let from = m.ir().ty(self.operand);
        let to = m.result_type()?;
        let stored = from.quantize(m[self.operand].clone())?;
        let dtype = to.stored().term()?.dtype();
        ensure!(stored.dtype().is_complex() == dtype.is_complex(), "complex bits stay complex");
        Ok(to.dequantize(stored.bitcast(dtype)?)?.into())
    }
}

/// Rounds to a narrower float format, and widens again.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.reduce_precision", pure, elementwise, implements(Semantics))]
#[op(with = Takes::FLOATS, with = REDUCE_PRECISION_SYNTAX)]
pub struct ReducePrecision {
    /// The input.
    pub operand: Value,
    /// The width of the narrow format's exponent.
    pub exponent_bits: i32,
    /// The width of its mantissa.
    pub mantissa_bits: i32,
}

/// `%x, format = e5m10 : type`
const REDUCE_PRECISION_SYNTAX: Syntax = Syntax::Custom {
    parse: |p, state| {
        let operands = [p.operand()?];
        [",", "format", "="].into_iter().try_for_each(|token| p.expect(token))?;
        let widths = p.word().and_then(|word| word.strip_prefix('e')?.split_once('m'));
        let Some((Ok(exponent), Ok(mantissa))) =
            widths.map(|(e, m)| (e.parse::<i32>(), m.parse::<i32>()))
        else {
            return p.fail("expected a format such as e5m10 before this");
        };
        state.attrs = std::mem::take(&mut state.attrs)
            .with("exponent_bits", exponent)
            .with("mantissa_bits", mantissa);
        parse_ending_or(p, state, &operands, |p| p.ty().map(|ty| (vec![ty], vec![ty])))
    },
    print: |p, op| {
        let ir = p.ir();
        let ReducePrecision { operand, exponent_bits, mantissa_bits } = ir.get(op)?;
        (ir.ty(operand) == ir.ty(ir.result(op))).then_some(())?;
        p.space().value(operand).text(format_args!(", format = e{exponent_bits}m{mantissa_bits}"));
        p.attrs(op, &["exponent_bits", "mantissa_bits"]).text(" : ").types(&[operand]);
        Some(())
    },
};

impl Semantics for ReducePrecision {
    fn define(&self, m: &Math) -> Result<Terms> {
        ensure!(self.exponent_bits > 0 && self.mantissa_bits >= 0, "the format needs an exponent");
        Ok(m[self.operand]
            .reduce_precision(self.exponent_bits as u32, self.mantissa_bits as u32)?
            .into())
    }
}
