//! How a tensor is spread over the cores of a replica: XLA's `OpSharding`.

use tensorkiln_ir::{Attr, Diagnostic};

use super::wire::{FieldType, Message, Schema, nth_name};

const KIND: u64 = 1;
const TILES: u64 = 3;
const CORES: u64 = 4;
const LAST_AXIS_REPEATS: u64 = 6;
const KINDS_OF_LAST_AXES: u64 = 8;
/// Instead of a list of cores: count up, reshape to these sizes, and transpose.
const IOTA_SIZES: u64 = 9;
const IOTA_ORDER: u64 = 10;

const REPLICATED: i64 = 0;
const MAXIMAL: i64 = 1;
const TILED: i64 = 3;

const KIND_NAME: FieldType =
    FieldType::Enum(|number| nth_name("REPLICATED MAXIMAL TUPLE OTHER MANUAL UNKNOWN", number));

pub(super) static SCHEMA: &Schema = &[
    (KIND, "type", KIND_NAME),
    (2, "tile_shape", FieldType::Message(|| SHAPE)),
    (TILES, "tile_assignment_dimensions", FieldType::Integers),
    (CORES, "tile_assignment_devices", FieldType::Integers),
    (5, "tuple_shardings", FieldType::Message(|| SCHEMA)),
    (LAST_AXIS_REPEATS, "replicate_on_last_tile_dim", FieldType::Flags),
    (KINDS_OF_LAST_AXES, "last_tile_dims", KIND_NAME),
    (IOTA_SIZES, "iota_reshape_dims", FieldType::Integers),
    (IOTA_ORDER, "iota_transpose_perm", FieldType::Integers),
];

static SHAPE: &Schema = &[
    (
        2,
        "element_type",
        FieldType::Enum(|number| {
            nth_name(
                "- PRED S8 S16 S32 S64 U8 U16 U32 U64 F16 F32 F64 TUPLE - C64 BF16 TOKEN C128",
                number,
            )
        }),
    ),
    (3, "dimensions", FieldType::Integers),
    (5, "layout", FieldType::Message(|| &[(1, "minor_to_major", FieldType::Integers)])),
    (6, "is_dynamic_dimension", FieldType::Flags),
];

/// Where a tensor is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Sharding {
    Everywhere,
    OnCore(usize),
    Tiled(Tiling),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Tiling {
    /// The axes that are cut, in order, each with its number of parts.
    pub(super) cuts: Vec<(usize, usize)>,
    /// For each tile in row-major order, the cores that hold it.
    pub(super) holders: Vec<Vec<usize>>,
}

/// The message that an attribute holds, in binary or as in HLO's text.
pub(super) fn decode(attr: &Attr) -> Option<Message> {
    let Attr::String(bytes) = attr else { return None };
    Message::decode(bytes).or_else(|| from_text(attr.as_str()?))
}

/// `{replicated}`, `{maximal device=0}`, `{devices=[2,1]0,1}` or `{devices=[2,2]<=[2,2]T(1,0)}`,
/// perhaps with `last_tile_dim_replicate` at the end.
fn from_text(text: &str) -> Option<Message> {
    let list = |text: &str| {
        text.split(',').map(|item| item.trim().parse().ok()).collect::<Option<Vec<i64>>>()
    };
    let text = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim();
    let message = Message::default();
    if text == "replicated" {
        return Some(message);
    }
    if let Some(core) = text.strip_prefix("maximal device=") {
        return Some(
            message
                .with_number(KIND, MAXIMAL)
                .with_numbers(TILES, [1])
                .with_numbers(CORES, list(core)?),
        );
    }
    let repeating = text.strip_suffix("last_tile_dim_replicate");
    let (tiles, cores) =
        repeating.unwrap_or(text).trim().strip_prefix("devices=[")?.split_once(']')?;
    let message = message.with_number(KIND, TILED).with_numbers(TILES, list(tiles)?);
    let message = message.with_number(LAST_AXIS_REPEATS, repeating.is_some());
    let Some(iota) = cores.strip_prefix("<=[") else {
        return Some(message.with_numbers(CORES, list(cores)?));
    };
    let (sizes, order) = iota.split_once(']')?;
    let sizes = list(sizes)?;
    let order = match order {
        "" => (0..sizes.len() as i64).collect(),
        _ => list(order.strip_prefix("T(")?.strip_suffix(')')?)?,
    };
    Some(message.with_numbers(IOTA_SIZES, sizes).with_numbers(IOTA_ORDER, order))
}

impl Sharding {
    /// What `message` means for a replica of `count` cores.
    pub(super) fn of(message: &Message, count: usize) -> Result<Self, Diagnostic> {
        let sizes = |field| -> Result<Vec<usize>, Diagnostic> {
            let all = message
                .numbers(field)
                .into_iter()
                .map(|number| usize::try_from(number).ok().filter(|&size| size <= count));
            all.collect::<Option<_>>()
                .ok_or_else(|| Diagnostic::invalid(format!("does not fit {count} core(s)")))
        };
        match (message.number(KIND), &sizes(CORES)?[..]) {
            (REPLICATED, _) => return Ok(Self::Everywhere),
            (MAXIMAL, &[core, ..]) if core < count => return Ok(Self::OnCore(core)),
            (MAXIMAL, _) => {
                return Err(Diagnostic::invalid(format!("names none of the {count} core(s)")));
            }
            (TILED, _) => {}
            _ => return Err(Diagnostic::unsupported("is neither replicated, maximal nor tiled")),
        }
        let mut tiles = sizes(TILES)?;
        let repeating =
            message.number(LAST_AXIS_REPEATS) as usize + message.numbers(KINDS_OF_LAST_AXES).len();
        let repeats = product(&tiles.split_off(tiles.len().saturating_sub(repeating)));
        let cuts: Vec<_> =
            tiles.iter().copied().enumerate().filter(|&(_, parts)| parts != 1).collect();
        if cuts.is_empty() {
            if repeating == 0 {
                return Err(Diagnostic::invalid("is tiled, but cuts no axis"));
            }
            return Ok(Self::Everywhere);
        }
        let cores = match sizes(IOTA_SIZES)? {
            iota if product(&iota) == count && !iota.is_empty() => {
                transposed_iota(&iota, &sizes(IOTA_ORDER)?)
            }
            _ => sizes(CORES)?,
        };
        let mut sorted = cores.clone();
        sorted.sort_unstable();
        let fits =
            product(&tiles).saturating_mul(repeats) == count && sorted.into_iter().eq(0..count);
        if !fits {
            return Err(Diagnostic::invalid(format!(
                "does not give one tile to each of {count} core(s)"
            )));
        }
        Ok(Self::Tiled(Tiling {
            cuts,
            holders: cores.chunks(repeats).map(<[_]>::to_vec).collect(),
        }))
    }

    pub(super) fn is_on(&self, core: usize) -> bool {
        !matches!(*self, Self::OnCore(only) if only != core)
    }
}

fn product(sizes: &[usize]) -> usize {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size))
}

/// It is empty if `order` names an axis that is not there.
fn transposed_iota(sizes: &[usize], order: &[usize]) -> Vec<usize> {
    order.iter().take(sizes.len()).fold(vec![0], |starts, &axis| {
        let (size, step) =
            sizes.get(axis).map_or((0, 0), |&size| (size, product(&sizes[axis + 1..])));
        starts.into_iter().flat_map(|start| (0..size).map(move |at| start + at * step)).collect()
    })
}
