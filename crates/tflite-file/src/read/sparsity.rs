//! The tables that say how a tensor is stored sparsely.

use tensorkiln_ir::tensor::{Bytes, DType, Tensor};
use tensorkiln_ir::{Dense, Ir};
use tensorkiln_tfl::SPARSITY;

use crate::details::{Level, Sparsity};
use crate::flatbuffer::{Result, Table, corrupt, unsupported};
use crate::schema::{INDEX_TYPES, index_vector, level, sparsity};

pub(super) fn read(layout: Table, values: Bytes) -> Result<Sparsity> {
    let levels = layout.tables(sparsity::LEVELS)?.into_iter().map(read_level);
    Ok(Sparsity {
        traversal_order: layout.vector(sparsity::TRAVERSAL_ORDER)?,
        block_map: layout.vector(sparsity::BLOCK_MAP)?,
        levels: Some(levels.collect::<Result<_>>()?),
        values: Some(Tensor::from_bytes(DType::U8, &[values.len()], values)?.into()),
        readers: None,
    })
}

fn read_level(stored: Table) -> Result<Level> {
    let size = stored.scalar(level::DENSE_SIZE)?;
    match stored.number::<u8>(level::FORMAT)? {
        0 => Ok(Level { size, ..Level::default() }),
        1 => Ok(Level {
            size,
            segments: Some(positions(stored, level::SEGMENTS_TYPE, level::SEGMENTS)?),
            indices: Some(positions(stored, level::INDICES_TYPE, level::INDICES)?),
        }),
        format => unsupported(format!("the sparse format {format}")),
    }
}

fn positions(stored: Table, kind: u16, field: u16) -> Result<Dense> {
    let Some(vector) = stored.table(field)? else {
        return corrupt("a sparse axis has no positions");
    };
    let kind = stored.number::<u8>(kind)?;
    let Some(&(_, dtype)) = INDEX_TYPES.iter().find(|&&(number, _)| number == kind) else {
        return unsupported(format!("the type {kind} of sparse positions"));
    };
    let (_, bytes) = vector.elements(index_vector::VALUES, dtype.size())?.unwrap_or_default();
    Ok(Tensor::from_bytes(dtype, &[bytes.len() / dtype.size()], bytes)?.into())
}

/// Notes which ops take each sparse constant. No other is known to have a kernel for it.
pub(super) fn note_readers(ir: &mut Ir) {
    for op in ir.walk(ir.root()) {
        let Some(sparsity) = ir.attrs(op).get::<Sparsity>(SPARSITY) else { continue };
        let mut readers = Vec::from_iter(ir.users(ir.result(op)).map(|op| ir.name(op).to_owned()));
        readers.sort_unstable();
        readers.dedup();
        ir.attrs_mut(op).set(SPARSITY, Sparsity { readers: Some(readers), ..sparsity });
    }
}
