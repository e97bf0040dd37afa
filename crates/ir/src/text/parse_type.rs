//! Reading types.

use super::{ParseResult, Parser};
use crate::tensor::{Dim, Shape};
use crate::{Signedness, Type, TypeKind, intern};

const FLOATS: &[&str] = &[
    "f32",
    "f16",
    "bf16",
    "f64",
    "f80",
    "f128",
    "tf32",
    "f4E2M1FN",
    "f6E2M3FN",
    "f6E3M2FN",
    "f8E3M4",
    "f8E4M3",
    "f8E4M3B11FNUZ",
    "f8E4M3FN",
    "f8E4M3FNUZ",
    "f8E5M2",
    "f8E5M2FNUZ",
    "f8E8M0FNU",
];

impl Parser<'_> {
    /// Reads a type.
    pub fn ty(&mut self) -> ParseResult<Type> {
        self.nested(|p| match p.rest().chars().next() {
            Some('(') => p.signature().map(|(inputs, results)| Type::function(inputs, results)),
            Some('!') => p.dialect_type(),
            _ => p.builtin_type().map(Type::from),
        })
    }

    /// Reads one or more types with commas between.
    pub fn types(&mut self) -> ParseResult<Vec<Type>> {
        self.separated(Self::ty)
    }

    /// Reads `(inputs) -> results`.
    pub fn signature(&mut self) -> ParseResult<(Vec<Type>, Vec<Type>)> {
        let inputs = self.delimited(["(", ")"], Self::ty)?;
        self.expect("->")?;
        let results =
            if self.sees("(") { self.delimited(["(", ")"], Self::ty)? } else { vec![self.ty()?] };
        Ok((inputs, results))
    }

    /// Reads a size or a `?`, if one comes next.
    pub fn dim(&mut self) -> ParseResult<Option<Dim>> {
        if self.eat("?") {
            return Ok(Some(Dim::UNKNOWN));
        }
        let start = self.offset();
        match self.take_while(|byte| byte.is_ascii_digit()) {
            "" => Ok(None),
            digits => match digits.parse() {
                Ok(size) => Ok(Some(Dim::from_signed(size))),
                Err(_) => self.fail_at(start, format!("the size {digits} is too large")),
            },
        }
    }

    /// Reads the `x` between sizes.
    pub fn times(&mut self) -> bool {
        self.offset();
        self.skip("x")
    }

    fn builtin_type(&mut self) -> ParseResult<TypeKind> {
        let start = self.offset();
        match self.word().unwrap_or_default() {
            "index" => Ok(TypeKind::Index),
            "none" => Ok(TypeKind::None),
            "tensor" => self.angled(Self::tensor_type),
            "complex" => self.angled(Self::ty).map(TypeKind::Complex),
            "tuple" => self.delimited(["<", ">"], Self::ty).map(TypeKind::Tuple),
            "memref" | "vector" if self.sees("<") => {
                self.skip_brackets()?;
                Ok(TypeKind::Opaque(self.spelled_since(start).into()))
            }
            word => number_type(word).map(Ok).unwrap_or_else(|| {
                self.at = start;
                self.expected("a type")
            }),
        }
    }

    fn tensor_type(&mut self) -> ParseResult<TypeKind> {
        let expect_times = |p: &mut Self| if p.times() { Ok(()) } else { p.expected("'x'") };
        let shape = if self.eat("*") {
            expect_times(self)?;
            Shape::UNRANKED
        } else {
            let mut dims = Vec::new();
            while let Some(dim) = self.dim()? {
                dims.push(dim);
                expect_times(self)?;
            }
            Shape::new(dims)
        };
        let start = self.offset();
        let element = self.ty()?;
        if !element.can_be_element() {
            return self.fail_at(start, format!("a tensor cannot hold {element}"));
        }
        let encoding = if self.eat(",") { Some(intern(&self.attr()?.to_string())) } else { None };
        Ok(TypeKind::Tensor { shape, element, encoding })
    }

    fn dialect_type(&mut self) -> ParseResult<Type> {
        let start = self.offset();
        let name = self.prefixed("!")?;
        if let Some(&ty) = self.type_aliases.get(name) {
            return Ok(ty);
        }
        let known = self.dialect_item(start, name, |dialect| dialect.parse_type)?;
        Ok(known.unwrap_or_else(|| TypeKind::Opaque(self.spelled_since(start).into()).into()))
    }
}

fn number_type(word: &str) -> Option<TypeKind> {
    if let Some(name) = FLOATS.iter().find(|&&name| name == word) {
        return Some(TypeKind::Float(name));
    }
    let (prefix, width) = word.split_once('i')?;
    let signedness = match prefix {
        "" => Signedness::Signless,
        "s" => Signedness::Signed,
        "u" => Signedness::Unsigned,
        _ => return None,
    };
    Some(TypeKind::Integer { width: width.parse().ok()?, signedness })
}
