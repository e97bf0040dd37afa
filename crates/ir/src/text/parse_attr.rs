//! Reading attributes.

use super::spelling::continues_word;
use super::{ParseResult, Parser, location_attr};
use crate::dialect::ParseHook;
use crate::tensor::DType;
use crate::{Attr, Attrs, Dialect, Symbol, Type, TypeKind};

/// Builtin attributes that are kept as text.
const OPAQUE: &[&str] = &["affine_map", "dense_resource", "sparse", "strided"];

impl Parser<'_> {
    /// Reads an attribute.
    pub fn attr(&mut self) -> ParseResult<Attr> {
        self.nested(|p| match p.rest().chars().next() {
            Some('"') => Ok(Attr::String(p.bytes()?.into())),
            Some('[') => Ok(Attr::Array(p.delimited(["[", "]"], Self::attr)?.into())),
            Some('{') => p.dictionary().map(Attr::Dict),
            Some('@') => p.symbol_path(),
            Some('#') => p.dialect_attr(),
            Some('-' | '0'..='9') => p.number_attr(),
            _ => p.keyword_attr(),
        })
    }

    /// Reads `@name`.
    pub fn symbol(&mut self) -> ParseResult<Symbol> {
        self.expect("@")?;
        Ok(Symbol::new(&self.name()?))
    }

    /// Reads `{name = value, ...}`.
    pub fn dictionary(&mut self) -> ParseResult<Attrs> {
        let mut attrs = Attrs::new();
        self.entries(&mut attrs).map(|()| attrs)
    }

    /// Adds a dictionary's entries to `attrs`, if one comes next.
    pub fn optional_attrs(&mut self, attrs: &mut Attrs) -> ParseResult<()> {
        if self.sees("{") { self.entries(attrs) } else { Ok(()) }
    }

    /// Adds the entries of `attributes {...}` to `attrs`, if that comes next.
    pub fn keyword_attrs(&mut self, attrs: &mut Attrs) -> ParseResult<()> {
        if self.eat("attributes") { self.entries(attrs) } else { Ok(()) }
    }

    fn entries(&mut self, attrs: &mut Attrs) -> ParseResult<()> {
        let entry = |p: &mut Self| {
            let start = p.offset();
            let name = p.name()?;
            if attrs.contains(&name) {
                return p.fail_at(start, format!("the attribute '{name}' is given twice"));
            }
            attrs.set(&name, if p.eat("=") { p.attr()? } else { Attr::Unit });
            Ok(())
        };
        self.delimited(["{", "}"], entry).map(drop)
    }

    fn symbol_path(&mut self) -> ParseResult<Attr> {
        let mut path = vec![self.symbol()?];
        while self.eat("::") {
            path.push(self.symbol()?);
        }
        Ok(Attr::Symbol(path.into()))
    }

    fn optional_type(&mut self) -> ParseResult<Option<Type>> {
        if self.eat(":") { self.ty().map(Some) } else { Ok(None) }
    }

    fn number_attr(&mut self) -> ParseResult<Attr> {
        let start = self.offset();
        let literal = self.literal()?;
        let spelling = &self.source[start..self.at];
        let default = if literal.is_float() { DType::F64 } else { DType::I64 };
        let ty = self.optional_type()?.unwrap_or_else(|| default.into());
        match (ty.kind(), ty.dtype()) {
            (TypeKind::Float(_), Some(dtype)) => Ok(Attr::Float(
                dtype.float_from_bits(self.float_bits(literal, dtype)?).to_bits(),
                ty,
            )),
            (TypeKind::Integer { width: 1, .. }, _) => {
                Ok(Attr::Bool(self.integer_of(literal, ty)? != 0))
            }
            (TypeKind::Float(_) | TypeKind::Integer { width: 65.., .. }, _) => {
                Ok(Attr::Opaque(spelling.into(), Some(ty)))
            }
            (TypeKind::Integer { .. } | TypeKind::Index, _) => {
                Ok(Attr::Int(self.integer_of(literal, ty)?, ty))
            }
            _ => self.fail_at(start, format!("a number cannot have the type {ty}")),
        }
    }

    fn keyword_attr(&mut self) -> ParseResult<Attr> {
        let start = self.offset();
        match self.word() {
            Some("true") => Ok(Attr::Bool(true)),
            Some("false") => Ok(Attr::Bool(false)),
            Some("unit") => Ok(Attr::Unit),
            Some("dense") => self.dense(start),
            Some("dense_resource") if let Some(dense) = self.dense_resource()? => Ok(dense),
            Some("array") => self.dense_array(),
            Some("loc") => self.parenthesized_location().map(|location| location_attr(&location)),
            Some(word) if OPAQUE.contains(&word) && (self.sees("<") || self.sees("(")) => {
                self.skip_brackets()?;
                self.opaque_attr(start)
            }
            None if !self.sees("(") && !self.sees("!") => self.expected("an attribute"),
            _ => {
                self.at = start;
                self.ty().map(Attr::Type)
            }
        }
    }

    fn dialect_attr(&mut self) -> ParseResult<Attr> {
        let start = self.offset();
        let name = self.prefixed("#")?;
        if let Some(attr) = self.aliased_attr(name) {
            return Ok(attr);
        }
        let known = self.dialect_item(start, name, |dialect| dialect.parse_attr)?;
        known.map_or_else(|| self.opaque_attr(start), Ok)
    }

    fn aliased_attr(&self, name: &str) -> Option<Attr> {
        let location = || self.location_aliases.read.get(name).map(location_attr);
        self.attr_aliases.get(name).cloned().or_else(location)
    }

    fn opaque_attr(&mut self, start: usize) -> ParseResult<Attr> {
        Ok(Attr::Opaque(self.spelled_since(start).into(), self.optional_type()?))
    }

    /// Reads the rest of `dialect.mnemonic<...>` or `dialect<mnemonic ...>` after `name`. It gives
    /// `None`, having skipped that text, if no registered dialect knows it.
    pub(super) fn dialect_item<T>(
        &mut self,
        start: usize,
        name: &str,
        hook: fn(&Dialect) -> ParseHook<T>,
    ) -> ParseResult<Option<T>> {
        let body = self.at;
        let has_body = self.source[body..].starts_with('<');
        let (prefix, mnemonic) = name.split_once('.').unwrap_or((name, ""));
        if mnemonic.is_empty() && !has_body {
            let alias = &self.source[start..body];
            return self.fail_at(start, format!("the alias {alias} is not defined above"));
        }
        if let Some(parse) = self.registry.dialect(prefix).map(hook) {
            let wrapped = mnemonic.is_empty() && self.eat("<");
            let mnemonic = if wrapped { self.word().unwrap_or_default() } else { mnemonic };
            if let Some(item) = parse(self, mnemonic)? {
                return if wrapped { self.expect(">") } else { Ok(()) }.map(|()| Some(item));
            }
        }
        self.at = body;
        if has_body { self.skip_brackets() } else { Ok(()) }.map(|()| None)
    }

    /// The text from `start` to here, with aliases written out, since none is printed again.
    pub(super) fn spelled_since(&self, start: usize) -> String {
        let mut spelled = String::new();
        let mut rest = &self.source[start..self.at];
        while let Some(at) = rest.find(['#', '!', '"']) {
            let sigil = rest.as_bytes()[at];
            let after = &rest[at + 1..];
            let length = match sigil {
                b'"' => string_length(after),
                _ => after.bytes().take_while(|&byte| continues_word(byte)).count(),
            };
            let alias = match sigil {
                b'#' => self.aliased_attr(&after[..length]).as_ref().map(Attr::to_string),
                b'!' => self.type_aliases.get(&after[..length]).map(Type::to_string),
                _ => None,
            };
            spelled += &rest[..at];
            spelled += alias.as_deref().unwrap_or(&rest[at..=at + length]);
            rest = &after[length..];
        }
        spelled + rest
    }
}

/// The length of the rest of a string literal, with its closing quote.
fn string_length(rest: &str) -> usize {
    let mut escaped = false;
    let closes = |byte| {
        let closes = byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        closes
    };
    rest.bytes().position(closes).map_or(rest.len(), |end| end + 1)
}
