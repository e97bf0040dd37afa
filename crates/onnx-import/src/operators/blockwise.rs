//! ONNX Runtime's weight-only quantization, with a scale for each block of packed codes.

use super::MICROSOFT;
use super::prelude::*;

pub(super) const TABLE: Table = &[
    (MICROSOFT, "MatMulNBits", Tensors(blockwise_product)),
    (MICROSOFT, "GatherBlockQuantized", Tensors(blockwise_gather)),
];

/// Rows of codes that are packed into bytes, with a scale for each block of a row.
struct Blockwise {
    bits: i64,
    block_size: i64,
    rows: i64,
}

impl Blockwise {
    fn codes(&self, b: &mut Builder, bytes: Value, count: i64) -> Result<Value> {
        let x = b.reshape(bytes, &[self.rows, -1])?;
        let count = b.scalar(DType::I64, count as f64);
        b.add(onnx::Unpack {
            x,
            count,
            axis: 1,
            bits: Some(self.bits),
            group_size: None,
            radix: None,
        })
    }

    /// The first `depth` floats of each row. Without zero points, the middle code is zero.
    fn floats(
        &self,
        b: &mut Builder,
        bytes: Value,
        scales: Value,
        zero_points: Option<Value>,
        depth: i64,
    ) -> Result<Value> {
        let Self { bits, block_size, rows } = *self;
        let unknown = || Diagnostic::unsupported(format!("codes of {bits} bits are not supported"));
        let signed = DType::signed(bits as usize).filter(|_| bits <= 8).ok_or_else(unknown)?;
        let scale = b.reshape(scales, &[rows, -1])?;
        let blocks = b.known_size(scale, 1)?;
        let centred = |b: &mut Builder, codes: Value| {
            let a = b.cast(codes, DType::I16)?;
            let middle = b.scalar(DType::I16, f64::from(1 << (bits - 1)));
            let moved = b.add(onnx::Sub { a, b: middle })?;
            b.cast(moved, signed)
        };
        let codes = self.codes(b, bytes, depth)?;
        let (x, zero_point) = match zero_points {
            Some(points) if b.dtype(points).is_float() => {
                (codes, Some(b.reshape(points, &[rows, -1])?))
            }
            Some(points) => {
                let points = self.codes(b, points, blocks)?;
                (centred(b, codes)?, Some(centred(b, points)?))
            }
            None => (centred(b, codes)?, None),
        };
        b.add(onnx::DequantizeLinear { x, scale, zero_point, axis: 1, block_size })
    }
}

fn blockwise_product(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let [a, bytes, scales] = node.required(0)?;
    node.allow("weight_prepacked", 0_i64);
    let packing = Blockwise {
        bits: node.attr_or("bits", 4)?,
        block_size: node.count("block_size")?,
        rows: node.count("n")?,
    };
    let rows = packing.floats(b, bytes, scales, node.optional(3)?, node.count("k")?)?;
    let columns = b.transpose(rows, &[1, 0])?;
    let y = b.add(onnx::MatMul { a, b: columns })?;
    Ok(vec![b.plus(y, node.optional(5)?)?])
}

fn blockwise_gather(b: &mut Builder, node: &mut Node) -> Result<Vec<Value>> {
    let [x, indices, scale] = node.required(0)?;
    let zero_point = node.optional(3)?;
    let bits = node.attr_or("bits", 4_i64)?;
    let block_size = node.attr_or("block_size", 128)?;
    let axis = node.attr_or("quantize_axis", 1)?;
    let table = match b.dtype(x) {
        DType::U8 if b.rank(x)? == 2 && [1, -1].contains(&axis) && bits > 0 => {
            let rows = b.known_size(x, 0)?;
            let depth = b.known_size(x, 1)?.saturating_mul(8 / bits);
            Blockwise { bits, block_size, rows }.floats(b, x, scale, zero_point, depth)?
        }
        DType::U8 => {
            return Err(Diagnostic::unsupported("packed bytes must be the rows of a matrix"));
        }
        _ => b.add(onnx::DequantizeLinear { x, scale, zero_point, axis, block_size })?,
    };
    Ok(vec![b.add(onnx::Gather { x: table, indices, axis: node.attr_or("gather_axis", 0)? })?])
}
