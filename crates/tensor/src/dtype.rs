//! Element types.

use std::fmt;

macro_rules! dtypes {
    ($($(#[$doc:meta])* $variant:ident $name:literal $bits:literal;)*) => {
        /// The type of a tensor's elements. It prints as MLIR spells it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $variant,)*
        }

        impl DType {
            /// Every element type, in declaration order.
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            /// The type's name.
            pub fn name(self) -> &'static str {
                match self {
                    $(DType::$variant => $name,)*
                }
            }

            /// The bits that carry one element's value.
            pub fn bits(self) -> usize {
                match self {
                    $(DType::$variant => $bits,)*
                }
            }
        }
    };
}

dtypes! {
    Bool "i1" 1;
    I2 "i2" 2;
    I4 "i4" 4;
    I8 "i8" 8;
    I16 "i16" 16;
    I32 "i32" 32;
    I64 "i64" 64;
    U2 "ui2" 2;
    U4 "ui4" 4;
    U8 "ui8" 8;
    U16 "ui16" 16;
    U32 "ui32" 32;
    U64 "ui64" 64;
    F4E2M1FN "f4E2M1FN" 4;
    F6E2M3FN "f6E2M3FN" 6;
    F6E3M2FN "f6E3M2FN" 6;
    F8E3M4 "f8E3M4" 8;
    F8E4M3 "f8E4M3" 8;
    F8E4M3B11FNUZ "f8E4M3B11FNUZ" 8;
    F8E4M3FN "f8E4M3FN" 8;
    F8E4M3FNUZ "f8E4M3FNUZ" 8;
    F8E5M2 "f8E5M2" 8;
    F8E5M2FNUZ "f8E5M2FNUZ" 8;
    F8E8M0FNU "f8E8M0FNU" 8;
    F16 "f16" 16;
    BF16 "bf16" 16;
    F32 "f32" 32;
    F64 "f64" 64;
    C64 "complex<f32>" 64;
    C128 "complex<f64>" 128;
    /// Stored as an index into the tensor's table of byte strings.
    String "string" 64;
}

impl DType {
    /// The bytes that store one element. Narrower types take a byte each.
    pub fn size(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether this is a real floating-point type.
    pub fn is_float(self) -> bool {
        self.float_format().is_some()
    }

    /// Whether this is a signed integer type.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::I2 | Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether this is an unsigned integer type other than `Bool`.
    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U2 | Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    /// Whether this is an integer type other than `Bool`.
    pub fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// Whether elements are single numbers: booleans, integers or real floats.
    pub fn is_real(self) -> bool {
        self == Self::Bool || self.is_integer() || self.is_float()
    }

    /// Whether this is a complex type.
    pub fn is_complex(self) -> bool {
        self.complex_part().is_some()
    }

    /// The signed integer type of `bits` bits.
    pub fn signed(bits: usize) -> Option<DType> {
        Self::ALL.iter().copied().find(|dtype| dtype.is_signed() && dtype.bits() == bits)
    }

    /// The unsigned integer type of `bits` bits.
    pub fn unsigned(bits: usize) -> Option<DType> {
        Self::ALL.iter().copied().find(|dtype| dtype.is_unsigned() && dtype.bits() == bits)
    }

    /// The complex type whose parts have this type.
    pub fn complex(self) -> Option<DType> {
        [Self::C64, Self::C128].into_iter().find(|dtype| dtype.complex_part() == Some(self))
    }

    /// The type of a complex number's two parts.
    pub fn complex_part(self) -> Option<DType> {
        match self {
            Self::C64 => Some(Self::F32),
            Self::C128 => Some(Self::F64),
            _ => None,
        }
    }

    /// The least and greatest value of an integer or boolean type.
    pub fn integer_range(self) -> Option<(i128, i128)> {
        match self.bits() {
            bits if self.is_signed() => Some((-(1 << (bits - 1)), (1 << (bits - 1)) - 1)),
            bits if self.is_unsigned() || self == Self::Bool => Some((0, (1 << bits) - 1)),
            _ => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
