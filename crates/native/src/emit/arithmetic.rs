//! Elementwise primitives on vectors. None can trap or give poison, whatever its operands.

use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{Binary, Comparison, DType, Tensor, Unary};

use super::code::{Code, Name, vector};

/// Lets a product and a sum become one instruction, and allows nothing else.
const CONTRACT: &str = "fastmath<contract>";

/// Writes instructions on vectors of one length.
pub(super) struct Lanes<'a> {
    pub(super) code: &'a mut Code,
    pub(super) count: usize,
}

#[derive(Clone)]
pub(super) struct Operand {
    pub(super) name: Name,
    pub(super) dtype: DType,
    /// The number in all lanes, if it is a literal.
    pub(super) number: Option<f64>,
}

impl Lanes<'_> {
    pub(super) fn literal(&mut self, scalar: &Tensor) -> Name {
        let dtype = scalar.dtype();
        let bytes = scalar.to_bytes();
        let text = match dtype {
            DType::Bool => (bytes[0] != 0).to_string(),
            _ => bytes
                .iter()
                .rev()
                .fold("0x".to_owned(), |digits, byte| format!("{digits}{byte:02X}")),
        };
        self.code.value(format!("arith.constant dense<{text}> : {}", vector(dtype, self.count)))
    }

    fn integer(&mut self, dtype: DType, number: i64) -> Name {
        self.literal(&Tensor::scalar(dtype, number))
    }

    fn op(&mut self, name: &str, operands: &[&str], dtype: DType) -> Name {
        let flags =
            if ["arith.addf", "arith.subf", "arith.mulf"].contains(&name) { CONTRACT } else { "" };
        self.code.value(format!(
            "{name} {} {flags} : {}",
            operands.join(", "),
            vector(dtype, self.count)
        ))
    }

    fn select(&mut self, condition: &str, [x, y]: [&str; 2], dtype: DType) -> Name {
        let [flags, data] = [DType::Bool, dtype].map(|dtype| vector(dtype, self.count));
        self.code.value(format!("arith.select {condition}, {x}, {y} : {flags}, {data}"))
    }

    /// `None` if there is no such instruction.
    pub(super) fn apply(
        &mut self,
        primitive: &Primitive,
        operands: &[Operand],
        dtype: DType,
    ) -> Option<Name> {
        Some(match (primitive, operands) {
            (&Primitive::Unary(function), [x]) => self.unary(function, &x.name, dtype)?,
            (&Primitive::Binary(function), [x, y]) => self.binary(function, x, y)?,
            (&Primitive::Comparison(relation), [x, y]) => {
                self.compare(relation, [&x.name, &y.name], x.dtype)
            }
            (Primitive::Select(_), [condition, x, y]) => {
                self.select(&condition.name, [&x.name, &y.name], dtype)
            }
            (Primitive::Convert(_), [x]) => self.convert(&x.name, x.dtype, dtype),
            (Primitive::Bitcast(_), [x]) if x.dtype.is_float() != dtype.is_float() => {
                self.cast("bitcast", &x.name, x.dtype, dtype)
            }
            (Primitive::Bitcast(_), [x]) => self.convert(&x.name, x.dtype, dtype),
            _ => return None,
        })
    }

    fn unary(&mut self, function: Unary, x: &str, dtype: DType) -> Option<Name> {
        let name = match function {
            Unary::Not => {
                let ones = self.integer(dtype, -1);
                return Some(self.op("arith.xori", &[x, &ones], dtype));
            }
            Unary::Neg if dtype.is_integer() => {
                let zero = self.integer(dtype, 0);
                return Some(self.op("arith.subi", &[&zero, x], dtype));
            }
            Unary::Abs if dtype.is_unsigned() => return Some(x.to_owned()),
            Unary::Abs if dtype.is_signed() => "math.absi".to_owned(),
            _ if !dtype.is_float() => return None,
            Unary::Abs => "math.absf".to_owned(),
            Unary::Neg => "arith.negf".to_owned(),
            Unary::Round => "math.roundeven".to_owned(),
            Unary::RoundAway => "math.round".to_owned(),
            // MLIR names the rest as we do.
            _ => format!("math.{function:?}").to_lowercase(),
        };
        Some(self.op(&name, &[x], dtype))
    }

    pub(super) fn binary(&mut self, function: Binary, x: &Operand, y: &Operand) -> Option<Name> {
        let dtype = x.dtype;
        let pair = [x.name.as_str(), y.name.as_str()];
        let name = match (function, dtype.is_float(), dtype.is_signed()) {
            // Against a number, one comparison keeps a NaN too, and that is a single instruction.
            (Binary::Max | Binary::Min, true, _)
                if x.number.or(y.number).is_some_and(|number| !number.is_nan()) =>
            {
                let pair = if x.number.is_some() { pair } else { [pair[1], pair[0]] };
                let wins = self.compare(
                    if function == Binary::Max { Comparison::Greater } else { Comparison::Less },
                    pair,
                    dtype,
                );
                return Some(self.select(&wins, pair, dtype));
            }
            (Binary::Div | Binary::Rem, false, _) => {
                return Some(self.divide(function, pair, dtype));
            }
            (Binary::ShiftLeft | Binary::ShiftRight, ..) => {
                return Some(self.shift(function, pair, dtype));
            }
            (Binary::Add, true, _) => "arith.addf",
            (Binary::Sub, true, _) => "arith.subf",
            (Binary::Mul, true, _) => "arith.mulf",
            (Binary::Div, true, _) => "arith.divf",
            (Binary::Rem, true, _) => "arith.remf",
            (Binary::Max, true, _) => "arith.maximumf",
            (Binary::Min, true, _) => "arith.minimumf",
            (Binary::Pow, true, _) => "math.powf",
            (Binary::Atan2, true, _) => "math.atan2",
            (Binary::Add, ..) if dtype == DType::Bool => "arith.ori",
            (Binary::Add, ..) => "arith.addi",
            (Binary::Sub, ..) => "arith.subi",
            (Binary::Mul, ..) => "arith.muli",
            (Binary::Max, _, true) => "arith.maxsi",
            (Binary::Min, _, true) => "arith.minsi",
            (Binary::Max, ..) => "arith.maxui",
            (Binary::Min, ..) => "arith.minui",
            (Binary::And, ..) => "arith.andi",
            (Binary::Or, ..) => "arith.ori",
            (Binary::Xor, ..) => "arith.xori",
            _ => return None,
        };
        Some(self.op(name, &pair, dtype))
    }

    /// Processors trap on a divisor of 0, and on -1 if the quotient overflows, so those divide by 1.
    fn divide(&mut self, function: Binary, [x, y]: [&str; 2], dtype: DType) -> Name {
        let [zero, one, minus_one] = [0, 1, if dtype.is_signed() { -1 } else { 0 }]
            .map(|number| self.integer(dtype, number));
        let [is_zero, negates] = [&zero, &minus_one]
            .map(|constant| self.compare(Comparison::Equal, [y, constant], dtype));
        let traps = self.op("arith.ori", &[&is_zero, &negates], DType::Bool);
        let divisor = self.select(&traps, [&one, y], dtype);
        let negated = self.op("arith.subi", &[&zero, x], dtype);
        let name = format!(
            "arith.{}{}i",
            if function == Binary::Div { "div" } else { "rem" },
            if dtype.is_signed() { 's' } else { 'u' }
        );
        let dividend = self.select(&negates, [&negated, x], dtype);
        self.op(&name, &[&dividend, &divisor], dtype)
    }

    fn shift(&mut self, function: Binary, [x, distance]: [&str; 2], dtype: DType) -> Name {
        let [zero, most] = [0, dtype.bits() as i64 - 1].map(|number| self.integer(dtype, number));
        let limited = self.op("arith.minui", &[distance, &most], dtype);
        if function == Binary::ShiftRight && dtype.is_signed() {
            return self.op("arith.shrsi", &[x, &limited], dtype);
        }
        let shifted = self.op(
            if function == Binary::ShiftLeft { "arith.shli" } else { "arith.shrui" },
            &[x, &limited],
            dtype,
        );
        let is_short = self.compare(Comparison::Equal, [distance, &limited], dtype);
        self.select(&is_short, [&shifted, &zero], dtype)
    }

    fn compare(&mut self, relation: Comparison, [x, y]: [&str; 2], dtype: DType) -> Name {
        let word = match relation {
            Comparison::Equal => "eq",
            Comparison::NotEqual => "ne",
            Comparison::Less => "lt",
            Comparison::LessEqual => "le",
            Comparison::Greater => "gt",
            Comparison::GreaterEqual => "ge",
        };
        let kind = match (dtype.is_float(), word) {
            (true, "ne") => "cmpf u",
            (true, _) => "cmpf o",
            (false, "eq" | "ne") => "cmpi ",
            (false, _) if dtype.is_signed() => "cmpi s",
            (false, _) => "cmpi u",
        };
        self.code.value(format!("arith.{kind}{word}, {x}, {y} : {}", vector(dtype, self.count)))
    }

    fn cast(&mut self, name: &str, x: &str, from: DType, to: DType) -> Name {
        self.code.value(format!(
            "arith.{name} {x} : {} to {}",
            vector(from, self.count),
            vector(to, self.count)
        ))
    }

    pub(super) fn convert(&mut self, x: &str, from: DType, to: DType) -> Name {
        let source = vector(from, self.count);
        let target = vector(to, self.count);
        let sign = |dtype: DType| if dtype.is_signed() { 's' } else { 'u' };
        let name = match (from.is_float(), to.is_float()) {
            _ if source == target => return x.to_owned(),
            _ if to == DType::Bool => {
                let zero = self.integer(from, 0);
                return self.compare(Comparison::NotEqual, [x, &zero], from);
            }
            (true, false) => {
                let saturating = format!(
                    "llvm.call_intrinsic \"llvm.fpto{}i.sat\"({x}) : ({source}) -> {target}",
                    sign(to)
                );
                return self.code.value(saturating);
            }
            (false, true) => format!("{}itofp", sign(from)),
            (true, true) => if from.size() < to.size() { "extf" } else { "truncf" }.to_owned(),
            (false, false) if from.size() > to.size() => "trunci".to_owned(),
            (false, false) => format!("ext{}i", sign(from)),
        };
        self.cast(&name, x, from, to)
    }
}
