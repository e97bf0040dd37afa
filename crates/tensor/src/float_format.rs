//! The encodings of floats. One description covers all, down to those of four bits.

use crate::DType;

/// How a float type spends its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FloatFormat {
    /// The width of the exponent.
    pub exponent_bits: u32,
    /// The width of the fraction, without its implied leading 1.
    pub mantissa_bits: u32,
    bias: i32,
    specials: Specials,
}

/// Which patterns are not finite numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Specials {
    /// The highest exponent holds the infinities and NaNs.
    Ieee,
    /// The highest magnitude is NaN.
    HighestIsNan,
    /// The pattern of negative zero is NaN.
    NegativeZeroIsNan,
    /// None. Overflow saturates.
    None,
}

impl DType {
    /// The encoding of a real floating-point type.
    pub fn float_format(self) -> Option<FloatFormat> {
        let (exponent_bits, mantissa_bits, bias, specials) = match self {
            Self::F4E2M1FN => (2, 1, 1, Specials::None),
            Self::F6E2M3FN => (2, 3, 1, Specials::None),
            Self::F6E3M2FN => (3, 2, 3, Specials::None),
            Self::F8E3M4 => (3, 4, 3, Specials::Ieee),
            Self::F8E4M3 => (4, 3, 7, Specials::Ieee),
            Self::F8E4M3B11FNUZ => (4, 3, 11, Specials::NegativeZeroIsNan),
            Self::F8E4M3FN => (4, 3, 7, Specials::HighestIsNan),
            Self::F8E4M3FNUZ => (4, 3, 8, Specials::NegativeZeroIsNan),
            Self::F8E5M2 => (5, 2, 15, Specials::Ieee),
            Self::F8E5M2FNUZ => (5, 2, 16, Specials::NegativeZeroIsNan),
            Self::F8E8M0FNU => (8, 0, 127, Specials::HighestIsNan),
            Self::F16 => (5, 10, 15, Specials::Ieee),
            Self::BF16 => (8, 7, 127, Specials::Ieee),
            Self::F32 => (8, 23, 127, Specials::Ieee),
            Self::F64 => (11, 52, 1023, Specials::Ieee),
            _ => return None,
        };
        Some(FloatFormat { exponent_bits, mantissa_bits, bias, specials })
    }

    /// The number that `bits` stand for in this float type. Any other type counts as `F64`.
    pub fn float_from_bits(self, bits: u64) -> f64 {
        match self.float_format() {
            _ if self == Self::F32 => f32::from_bits(bits as u32).into(),
            Some(format) if self != Self::F64 => format.decode(bits),
            _ => f64::from_bits(bits),
        }
    }

    /// The bits of the number of this float type that is nearest to `value`, with ties to even.
    pub fn float_to_bits(self, value: f64) -> u64 {
        match self.float_format() {
            _ if self == Self::F32 => (value as f32).to_bits().into(),
            Some(format) if self != Self::F64 => format.encode(value),
            _ => value.to_bits(),
        }
    }
}

impl FloatFormat {
    /// Infinity, or the largest number of a format that has none.
    pub(crate) fn greatest(self) -> f64 {
        match self.specials {
            Specials::Ieee => f64::INFINITY,
            _ => self.decode(self.highest_finite()),
        }
    }

    /// A format of powers of two alone has no sign, no zero and no subnormals.
    fn is_power_of_two(self) -> bool {
        self.mantissa_bits == 0
    }

    fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    fn highest_finite(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.sign_bit() - (1 << self.mantissa_bits) - 1,
            Specials::HighestIsNan => self.sign_bit() - 2,
            Specials::NegativeZeroIsNan | Specials::None => self.sign_bit() - 1,
        }
    }

    fn decode(self, bits: u64) -> f64 {
        let magnitude = bits & (self.sign_bit() - 1);
        let unit = 1_u64 << self.mantissa_bits;
        let is_negative = bits & self.sign_bit() != 0;
        let value = if self.specials == Specials::Ieee && magnitude == self.highest_finite() + 1 {
            f64::INFINITY
        } else if magnitude > self.highest_finite()
            || self.specials == Specials::NegativeZeroIsNan && is_negative && magnitude == 0
        {
            f64::NAN
        } else {
            let (exponent, significand) = match (magnitude / unit, magnitude % unit) {
                (0, fraction) if !self.is_power_of_two() => (1, fraction),
                (exponent, fraction) => (exponent as i32, unit + fraction),
            };
            libm::scalbn(significand as f64, exponent - self.bias - self.mantissa_bits as i32)
        };
        if is_negative { -value } else { value }
    }

    fn encode(self, value: f64) -> u64 {
        let unit = 1_i64 << self.mantissa_bits;
        let highest = self.highest_finite();
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        if self.is_power_of_two() && (value.is_nan() || value <= 0.0) {
            return highest + 1;
        }
        let magnitude = if value.is_finite() {
            let least = i32::from(!self.is_power_of_two()) - self.bias;
            let exponent = libm::ilogb(value).max(least);
            let units = libm::scalbn(value.abs(), self.mantissa_bits as i32 - exponent);
            // A significand that rounds up to the next power of two carries into the exponent.
            let below = i64::from(exponent + self.bias - 1) * unit;
            (below + units.round_ties_even() as i64).max(0) as u64
        } else {
            u64::MAX
        };
        match self.specials {
            Specials::NegativeZeroIsNan if magnitude == 0 => 0,
            _ if magnitude <= highest => sign | magnitude,
            Specials::Ieee if value.is_nan() => sign | (highest + 1) | (unit as u64 / 2),
            Specials::Ieee | Specials::HighestIsNan => sign | (highest + 1),
            Specials::NegativeZeroIsNan => self.sign_bit(),
            Specials::None => sign | highest,
        }
    }
}
