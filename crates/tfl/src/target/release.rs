//! An older release of the runtime, which has fewer ops and fewer versions of each.

use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::{Attrs, Ir, OpId};

use crate::builtin::{Builtin, Release, When};
use crate::{METADATA, RUNTIME, VERSION};

/// Earlier releases lack ops that most decompositions need.
const OLDEST: Release = Release(1, 14, 0);

/// The first releases seen to read a scale per channel in a dense layer of 8 and of 16 bits.
/// Earlier ones load the file, and compute wrongly.
const DENSE_PER_CHANNEL: [Release; 2] = [Release(2, 10, 0), Release(2, 20, 0)];

/// The first releases seen to sum tensors of 8 and of 16 bits rightly whatever their scales.
const INTEGER_SUM: [Release; 2] = [Release(2, 14, 0), Release(2, 20, 0)];

/// The first release seen to run `op` rightly, where a kernel learned that without a new version.
fn unversioned(ir: &Ir, op: OpId, builtin: &Builtin) -> Option<Release> {
    let is = |when| builtin.applies(when, ir, op);
    let quantization = |at: usize| ir.ty(*ir.operands(op).get(at)?).quantization();
    let (minor, is_needed) = match ir.def(op).short_name() {
        "fully_connected" => {
            quantization(1)?.axis?;
            return Some(DENSE_PER_CHANNEL[usize::from(quantization(0)?.storage.bits == 16)]);
        }
        "add" => (13, is(When::BroadcastsAbove(4))),
        "sub" => (18, is(When::BroadcastsAbove(5))),
        "mul" => (18, is(When::BroadcastsAbove(4))),
        "maximum" | "minimum" if is(When::RankAbove(5)) => (18, true),
        "maximum" | "minimum" => (3, is(When::RankAbove(4))),
        "select_v2" => (10, is(When::BroadcastsAbove(4))),
        "sum" => return quantization(0).map(|it| INTEGER_SUM[usize::from(it.storage.bits == 16)]),
        _ => (18, super::compares_coarse_integers(ir, op)),
    };
    is_needed.then_some(Release(2, minor, 0))
}

/// The oldest release that runs `op`.
fn first_with(ir: &Ir, op: OpId, builtin: &Builtin) -> Release {
    unversioned(ir, op, builtin).into_iter().fold(builtin.version(ir, op).since, Release::max)
}

/// The oldest release that runs every op, which may be later than their versions say.
pub fn oldest_release(ir: &Ir) -> Option<Release> {
    ir.walk(ir.root()).into_iter().filter_map(|op| oldest_release_of(ir, op)).max()
}

/// The same for one op, if it is built in.
pub fn oldest_release_of(ir: &Ir, op: OpId) -> Option<Release> {
    Some(first_with(ir, op, Builtin::of(ir, op)?))
}

pub(super) fn parse(text: &str) -> Result<Release, String> {
    let form = "a version has two or three numbers, as in litert@2.14 or litert@2.14.0";
    let release = Release::parse(text).ok_or(form)?;
    if release < OLDEST || release.0 > 2 {
        return Err(format!(
            "versions are those of TensorFlow Lite, from {OLDEST} to 2.x; for a package named LiteRT, take litert@2.17"
        ));
    }
    Ok(release)
}

/// Says why `release` cannot run `op`, if it cannot.
pub(super) fn check(ir: &Ir, op: OpId, builtin: &Builtin, release: Release) -> Result<(), String> {
    let since = first_with(ir, op, builtin);
    if since > release {
        return Err(format!("needs runtime {since} or later"));
    }
    let Some(number) = ir.attrs(op).get::<i32>(VERSION) else { return Ok(()) };
    match builtin.release_with(number).into_iter().chain(stated(ir)).any(|it| it <= release) {
        true => Ok(()),
        false => Err(format!("has version {number}, which runtime {release} may lack")),
    }
}

/// Whether an integer kernel that `release` lists for `op` can be used.
pub(super) fn has_integer_kernel(ir: &Ir, op: OpId, bits: u32, release: Release) -> bool {
    !ir.is::<crate::Sum>(op) || INTEGER_SUM[usize::from(bits == 16)] <= release
}

pub(super) fn has_dense_scales_per_channel(bits: u32, release: Release) -> bool {
    DENSE_PER_CHANNEL[usize::from(bits == 16)] <= release
}

/// Whether `release` can run `op` on floats with weights of `bits` bits, if the newest one can.
pub(super) fn has_hybrid_kernel(ir: &Ir, op: OpId, bits: u32, release: Release) -> bool {
    let stored = if bits == 4 { DType::I4 } else { DType::I8 };
    let later = Builtin::of(ir, op).map(Builtin::later_versions).unwrap_or_default();
    // The last version of a lookup takes a scale per row, as the quantizer gives it.
    let is_needed = |when| {
        matches!(when, When::Mixes(DType::F32, weights) if weights == stored)
            || ir.is::<crate::EmbeddingLookup>(op)
    };
    later.iter().all(|&(when, version)| version.since <= release || !is_needed(when))
}

/// The runtime that the file from which the model was read asks for.
fn stated(ir: &Ir) -> Option<Release> {
    Release::parse(&ir.attrs(ir.root()).get::<Attrs>(METADATA)?.get::<String>(RUNTIME)?)
}

/// A file's own claim to need a later runtime ends with the ops that caused it.
pub(super) fn drop_later_claim(ir: &mut Ir, release: Release) {
    if stated(ir) > Some(release) {
        let root = ir.root();
        let mut metadata: Attrs = ir.attrs(root).get(METADATA).unwrap_or_default();
        metadata.remove(RUNTIME);
        ir.attrs_mut(root).set(METADATA, metadata);
    }
}
