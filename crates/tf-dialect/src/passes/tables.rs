//! Tables whose contents are known. One with integer keys becomes constants. One with strings stays
//! a table, from each key to its position, which is the kind that LiteRT has.

use tensorkiln_ir::rewrite::{Declined, Rewriter};
use tensorkiln_ir::tensor::{Bytes, DType, Dim, Tensor, Term};
use tensorkiln_ir::{At, Attr, Attrs, Diagnostic, Ir, OpId, Type, Value};

use super::state::constant;
use crate::*;

/// The indices that name no column of a text file.
const LINE_NUMBER: i64 = -1;
const WHOLE_LINE: i64 = -2;

/// `filler` is the one op that fills the table, and `reads` are all that use it otherwise.
pub(super) fn freeze(
    ir: &mut Ir,
    table: &HashTableV2,
    filler: OpId,
    reads: &[OpId],
) -> Result<(), Diagnostic> {
    let refuse = |ir: &Ir, op, why: Diagnostic| why.context("cannot be converted").of(ir, op);
    let [keys, values] = contents(ir, table, filler).map_err(|why| refuse(ir, filler, why))?;
    for &read in reads {
        let found = Rewriter::before(ir, read, |rw| look_up(rw, &keys, &values))
            .map_err(|why| refuse(ir, read, why.into()))?;
        ir.replace_uses_casting(ir.result(read), found, Some(&DIALECT));
        ir.erase(read);
    }
    if keys.dtype() == DType::String {
        let at = At::Before(filler);
        let location = ir.location(filler).clone();
        let table_handle = ir.operands(filler)[0];
        let positions = Tensor::vector(DType::I64, (0..keys.len() as i64).collect());
        let values = if is_direct(&values) { values } else { positions };
        let [keys, values] = [keys, values].map(|tensor| constant(ir, at, &location, tensor));
        ir.build(at, &location, LookupTableImportV2 { table_handle, keys, values }, &[]);
    }
    ir.erase(filler);
    Ok(())
}

fn is_direct(values: &Tensor) -> bool {
    values.dtype() == DType::I64
}

fn look_up(rw: &mut Rewriter, keys: &Tensor, values: &Tensor) -> Result<Value, Declined> {
    let count = Tensor::scalar(DType::I64, keys.len() as i64);
    let Some(find) = rw.get::<LookupTableFindV2>(rw.root()) else {
        return Ok(Const::add(rw, count));
    };
    let wanted = find.keys;
    let default_value = find.default_value;
    if keys.dtype() != DType::String {
        let keys = Const::add(rw, keys.clone());
        let values = Const::add(rw, values.clone());
        let ty = rw.ty(wanted).with_element(rw.ty(values).element());
        return Ok(rw.add_typed(FindInConstants { wanted, keys, values, default_value }, ty));
    }
    let ty = rw.ty(wanted).with_element(DType::I64);
    if is_direct(values) {
        return Ok(rw.add_typed(find, ty));
    }
    let past_end = Const::add(rw, count);
    let indices = rw.add_typed(LookupTableFindV2 { default_value: past_end, ..find }, ty);
    let default = rw.term(default_value)?.reshape(&[Dim::ONE])?;
    let params =
        Const::add(rw, Term::concat(&[values.clone().into(), default], 0)?.tensor()?.clone());
    let ty = ty.with_element(values.dtype());
    Ok(rw.add_typed(Gather { params, indices }, ty))
}

/// The keys and the values, as vectors.
fn contents(ir: &Ir, table: &HashTableV2, filler: OpId) -> Result<[Tensor; 2], Diagnostic> {
    let known = |at: usize| ir.operands(filler).get(at).and_then(|&operand| ir.constant(operand));
    let unknown = || Diagnostic::dynamic("the table's contents are not constants");
    let Some(file) = ir.get::<InitializeTableFromTextFileV2>(filler) else {
        let pair = known(1)
            .zip(known(2))
            .filter(|(keys, values)| keys.sizes() == values.sizes() && keys.sizes().len() == 1);
        return pair.map(|(keys, values)| [keys.clone(), values.clone()]).ok_or_else(unknown);
    };
    let name = known(1).and_then(|name| name.to_strings()?.pop()).ok_or_else(unknown)?;
    let name = String::from_utf8_lossy(&name);
    let assets: Attrs = ir.attrs(ir.root()).get(saved_model::ASSETS).unwrap_or_default();
    let Some(Attr::String(text)) = assets.attr(&name) else {
        return Err(Diagnostic::invalid(format!(
            "the file '{name}' is not among the model's assets"
        ))
        .help("track it with tf.saved_model.Asset"));
    };
    let mut lines: Vec<&[u8]> =
        text.strip_suffix(b"\n").unwrap_or(text).split(|&byte| byte == b'\n').collect();
    if let Ok(count) = usize::try_from(file.vocab_size) {
        if count > lines.len() {
            return Err(Diagnostic::invalid(format!(
                "'{name}' has {} lines, not {count}",
                lines.len()
            )));
        }
        lines.truncate(count);
    }
    let column = |index, ty: Type| {
        column(&lines, &file, index, ty.dtype()).map_err(|mut why| {
            why.message.insert_str(0, &format!("'{name}' "));
            why
        })
    };
    Ok([column(file.key_index, table.key_dtype)?, column(file.value_index, table.value_dtype)?])
}

fn column(
    lines: &[&[u8]],
    file: &InitializeTableFromTextFileV2,
    index: i64,
    dtype: Option<DType>,
) -> Result<Tensor, Diagnostic> {
    let field = |(number, line): (i64, &&[u8])| {
        let line: Vec<u8> = line.iter().copied().filter(|&byte| byte != b'\r').collect();
        let part = match index {
            _ if line.is_empty() => None,
            LINE_NUMBER => Some(number.wrapping_add(file.offset).to_string().into_bytes()),
            WHOLE_LINE => Some(line),
            _ => line
                .split(|byte| file.delimiter.as_bytes().contains(byte))
                .nth(index as usize)
                .map(<[u8]>::to_vec),
        };
        part.map(Bytes::from)
            .ok_or_else(|| Diagnostic::invalid(format!("lacks a field in line {}", number + 1)))
    };
    let fields = (0..).zip(lines).map(field).collect::<Result<Vec<_>, _>>()?;
    match dtype {
        Some(DType::String) => Ok(Tensor::from_strings(&[fields.len()], fields)?),
        // TensorFlow also adds the offset to the numbers that it parses, but only to those of 32 bits.
        Some(DType::I32) if index != LINE_NUMBER => {
            let parsed = numbers::<i64>(&fields)?.into_iter();
            Ok(Tensor::vector(DType::I32, parsed.map(|x| x.wrapping_add(file.offset)).collect()))
        }
        Some(dtype) if dtype.is_integer() => Ok(Tensor::vector::<i64>(dtype, numbers(&fields)?)),
        Some(dtype) => Ok(Tensor::vector::<f64>(dtype, numbers(&fields)?)),
        None => Err(Diagnostic::unsupported("fills a table of an unknown type")),
    }
}

fn numbers<T: std::str::FromStr>(fields: &[Bytes]) -> Result<Vec<T>, Diagnostic> {
    let number = |(at, field): (usize, &Bytes)| {
        String::from_utf8_lossy(field)
            .trim()
            .parse()
            .map_err(|_| Diagnostic::invalid(format!("has no number in line {}", at + 1)))
    };
    fields.iter().enumerate().map(number).collect()
}
