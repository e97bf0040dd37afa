//! Reads and writes the custom form that a [`Syntax::Template`](super::Syntax) describes.

use super::spelling::continues_word;
use super::{ParseResult, Parser, Printer};
use crate::op::{Arity, FieldKind, Reader};
use crate::{OpDef, OpId, OpState, Value};

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Space,
    Literal(&'static str),
    Field(&'static str, FieldKind),
    AllOperands,
    Attrs,
    OperandTypes,
    ResultTypes,
    Signature,
    SharedType,
    BeginOptional,
    EndOptional,
}

fn pieces(mut template: &'static str, def: &'static OpDef) -> impl Iterator<Item = Piece> {
    std::iter::from_fn(move || {
        let (piece, length) = match template.as_bytes() {
            [] => return None,
            [b' ', ..] => (Piece::Space, 1),
            [b'{', b'?', ..] => (Piece::BeginOptional, 2),
            [b'?', b'}', ..] => (Piece::EndOptional, 2),
            [b'{', ..] => {
                let end = template.find('}').expect("a template closes its placeholders");
                (placeholder(&template[1..end], def), end + 1)
            }
            [b'-', b'>', ..] => (Piece::Literal("->"), 2),
            bytes => {
                let length = bytes.iter().take_while(|&&byte| continues_word(byte)).count().max(1);
                (Piece::Literal(&template[..length]), length)
            }
        };
        template = &template[length..];
        Some(piece)
    })
}

fn placeholder(name: &'static str, def: &OpDef) -> Piece {
    match name {
        "attrs" => Piece::Attrs,
        "operand_types" => Piece::OperandTypes,
        "result_types" => Piece::ResultTypes,
        "signature" => Piece::Signature,
        "type" => Piece::SharedType,
        _ => match def.fields().iter().find(|field| field.name == name) {
            Some(field) => Piece::Field(name, field.kind),
            None if name == "operands" => Piece::AllOperands,
            None => panic!("the template of {} names the missing field {name}", def.name()),
        },
    }
}

/// Operand fields stand in a template in the order of their declaration.
pub(super) fn parse(
    template: &'static str,
    p: &mut Parser<'_>,
    state: &mut OpState,
) -> ParseResult<()> {
    let mut operands = Vec::new();
    let mut operand_types = Vec::new();
    let mut pieces = pieces(template, state.def).peekable();
    while let Some(piece) = pieces.next() {
        match piece {
            Piece::Space | Piece::EndOptional => {}
            Piece::BeginOptional => {
                pieces.next_if_eq(&Piece::Space);
                let opening =
                    if let Some(&Piece::Literal(token)) = pieces.peek() { token } else { "%" };
                if !p.sees(opening) {
                    pieces.find(|&skipped| skipped == Piece::EndOptional);
                }
            }
            Piece::Literal(token) => p.expect(token)?,
            Piece::Field(_, FieldKind::Operands(Arity::One)) => operands.push(p.operand()?),
            Piece::Field(_, FieldKind::Operands(_)) | Piece::AllOperands => {
                operands.extend(p.operands()?)
            }
            Piece::Field(_, FieldKind::Regions(Arity::One)) => {
                state.regions.push(p.region(vec![])?)
            }
            Piece::Field(_, FieldKind::Regions(_)) => {
                state.regions.extend(p.separated(|p| p.region(vec![]))?);
            }
            Piece::Field(_, FieldKind::Successor) => state.successors.push(p.successor()?),
            Piece::Field(name, FieldKind::Attribute) => {
                let attr = match state.def.short_form(name) {
                    Some(short) => (short.parse)(p)?,
                    None => p.attr()?,
                };
                state.attrs.set(name, attr);
            }
            Piece::Attrs => p.optional_attrs(&mut state.attrs)?,
            Piece::OperandTypes => operand_types = p.types()?,
            Piece::ResultTypes => state.result_types = p.types()?,
            Piece::SharedType if !p.sees("(") => {
                let ty = p.ty()?;
                operand_types = vec![ty; operands.len()];
                state.result_types = vec![ty; state.def.result_count().unwrap_or(1)];
            }
            Piece::SharedType | Piece::Signature => {
                (operand_types, state.result_types) = p.signature()?;
            }
        }
    }
    state.operands = p.resolve(&operands, &operand_types)?;
    Ok(())
}

pub(super) fn print(template: &'static str, p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let ir = p.ir();
    let def = ir.def(op);
    let operands = ir.operands(op);
    let results = ir.results(op);
    let spelled_out: Vec<&str> = pieces(template, def)
        .filter_map(|piece| match piece {
            Piece::Field(name, FieldKind::Attribute) => Some(name),
            _ => None,
        })
        .collect();
    let mut groups = Reader::new(ir, op).ok()?;
    let mut regions = ir.regions(op).iter().copied();
    let mut successors = ir.successors(op).iter().copied();
    let non_empty = |values: &'_ [Value]| (!values.is_empty()).then_some(());

    // An operand list in parentheses follows the name directly, like a call.
    if !template.starts_with('(') {
        p.space();
    }
    let is_present = |group: &[Piece]| {
        let mut inside = group.iter().take_while(|&&piece| piece != Piece::EndOptional);
        let attribute = inside.find_map(|piece| match piece {
            Piece::Field(name, FieldKind::Attribute) => Some(name),
            _ => None,
        });
        attribute.map_or(!operands.is_empty(), |name| ir.attrs(op).contains(name))
    };
    let mut pieces = pieces(template, def).collect::<Vec<_>>().into_iter();
    while let Some(piece) = pieces.next() {
        match piece {
            Piece::BeginOptional if !is_present(pieces.as_slice()) => {
                pieces.find(|&skipped| skipped == Piece::EndOptional);
                continue;
            }
            Piece::BeginOptional | Piece::EndOptional => continue,
            Piece::Space => p.space(),
            Piece::Literal(token) => p.text(token),
            Piece::Field(_, FieldKind::Operands(_)) => p.values(groups.next_operands()),
            Piece::Field(_, FieldKind::Regions(Arity::One)) => p.region(regions.next()?),
            Piece::Field(_, FieldKind::Regions(_)) => p.separated(&mut regions, Printer::region),
            Piece::Field(_, FieldKind::Successor) => p.successor(successors.next()?),
            Piece::Field(name, FieldKind::Attribute) => match def.short_form(name) {
                Some(short) => p.text((short.print)(ir.attrs(op).attr(name)?)?),
                None => p.attr(ir.attrs(op).attr(name)?),
            },
            Piece::AllOperands => p.values(operands),
            Piece::Attrs => p.attrs(op, &spelled_out),
            Piece::OperandTypes => non_empty(operands).map(|()| p.types(operands))?,
            Piece::ResultTypes => non_empty(results).map(|()| p.types(results))?,
            Piece::SharedType
                if results.len() == def.result_count().unwrap_or(1)
                    && let Some(ty) = results.first().map(|&first| ir.ty(first))
                    && ty.signature().is_none()
                    && operands.iter().chain(results).all(|&value| ir.ty(value) == ty) =>
            {
                p.text(ty)
            }
            Piece::SharedType | Piece::Signature => p.signature(op),
        };
    }
    Some(())
}
