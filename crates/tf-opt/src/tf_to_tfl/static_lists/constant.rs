//! Lists that are constants. TensorFlow spells one as a `TensorProto` in text, whose content is the
//! list in binary.

use tensorkiln_ir::tensor::{DType, Shape};
use tensorkiln_ir::{Attr, Dense, Diagnostic, OpId, Type, Value};
use tensorkiln_tf_import::text_proto;

use super::builder::{Builder, rows_of};
use super::{Result, subtypes};
use tensorkiln_tf_dialect::{DIALECT, Pack};

impl Builder<'_> {
    pub(super) fn constant_list(&mut self, op: OpId) -> Result<Value> {
        let ir = &*self.ir;
        let item = subtypes(ir.ty(ir.result(op))).and_then(|types| types.first().copied());
        let item =
            item.ok_or_else(|| Diagnostic::invalid("its type does not name the items of a list"))?;
        let items = ir.attrs(op).attr("value").and_then(|value| items(value, item));
        let items = items.ok_or_else(|| {
            Diagnostic::unsupported(format!("it is no list of numbers of type {item}"))
        })?;
        let ty = rows_of(items.len() as i64, item);
        if items.is_empty() {
            let empty = Dense::from_raw(ty, Default::default())?;
            return Ok(self.add_state((DIALECT.constant)(empty)));
        }
        let values =
            items.into_iter().map(|item| self.add_state((DIALECT.constant)(item))).collect();
        Ok(self.add(Pack { values, axis: 0 }, ty))
    }
}

// The fields of a `VariantTensorDataProto`.
const TYPE_NAME: u64 = 1;
const METADATA: u64 = 2;
const TENSORS: u64 = 3;
// The fields of a `TensorProto`, and of its shape.
const SHAPE: u64 = 2;
const RAW_ELEMENTS: [u64; 5] = [4, 5, 6, 9, 12];
const VARINT_ELEMENTS: [u64; 6] = [7, 10, 11, 13, 16, 17];
const DIM: u64 = 2;
const SIZE: u64 = 1;

fn items(value: &Attr, item: Type) -> Option<Vec<Dense>> {
    let Attr::Opaque(builder, _) = value else { return None };
    let quoted = builder.strip_prefix("#tf_type<tensor_proto")?.split('"').nth(1)?;
    let text = hex::decode(quoted.strip_prefix("0x")?).ok()?;
    let proto = text_proto::parse(text.strip_prefix(b"tftensor$")?).ok()?;
    let mut content = proto.get("tensor_content")?.bytes().ok()?;
    let is_one_variant = varint(&mut content)? == content.len() as u64;
    // The metadata starts with the number of items that are not set.
    let is_full_list = field(content, &[TYPE_NAME])? == [b"tensorflow::TensorList"]
        && field(content, &[METADATA])?.concat().starts_with(&[0]);
    let tensors = field(content, &[TENSORS]).filter(|_| is_one_variant && is_full_list)?;
    let items: Vec<Dense> =
        tensors.into_iter().map(|proto| tensor(proto, item)).collect::<Option<_>>()?;
    items.is_sorted_by(|one, next| one.ty() == next.ty()).then_some(items)
}

fn tensor(proto: &[u8], item: Type) -> Option<Dense> {
    let size = |dim| Some(varint(&mut &field(dim, &[SIZE])?.concat()[..]).unwrap_or(0) as usize);
    let shape = field(proto, &[SHAPE])?.concat();
    let sizes: Vec<usize> = field(&shape, &[DIM])?.into_iter().map(size).collect::<Option<_>>()?;
    let ty = Type::tensor(Shape::of(&sizes), item.element()).unify(item)?;
    let width = item.dtype().filter(|&dtype| dtype != DType::String)?.size();
    let mut bytes = field(proto, &RAW_ELEMENTS)?.concat();
    let varints = field(proto, &VARINT_ELEMENTS)?.concat();
    let mut rest = &varints[..];
    while !rest.is_empty() {
        bytes.extend(varint(&mut rest)?.to_le_bytes().get(..width)?);
    }
    Dense::from_raw(ty, bytes.into()).ok()
}

/// The payload of each field of `message` that has one of these numbers.
fn field<'a>(mut message: &'a [u8], numbers: &[u64]) -> Option<Vec<&'a [u8]>> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let key = varint(&mut message)?;
        let length = match key % 8 {
            0 => message.iter().position(|&byte| byte < 0x80)? + 1,
            1 => 8,
            2 => varint(&mut message)? as usize,
            5 => 4,
            _ => return None,
        };
        let payload = message.split_off(..length)?;
        found.extend(numbers.contains(&(key / 8)).then_some(payload));
    }
    Some(found)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().position(|&byte| byte < 0x80)?)?;
    Some(digits.iter().rfold(0, |number, &byte| number << 7 | u64::from(byte & 0x7F)))
}
