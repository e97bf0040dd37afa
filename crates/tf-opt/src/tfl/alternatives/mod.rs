//! Versions of a subgraph for other devices and in floats, among which a cost model may choose.

mod devices;
mod float;

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::{At, Attrs, Diagnostic, Ir, OpId, SymbolTable, Traits, ValueMap, string_enum};

use super::post_quantize::apply;
use devices::Device;
use tensorkiln_tfl::NoValue;

const DEVICES: PassOption =
    PassOption::list("device-specs", "The devices to write versions for, among `CPU,GPU,NNAPI`");

/// For each function that has a `tac.device`, appends a private copy per device, both as it is
/// quantized and in floats. A copy that its device cannot run is dropped.
pub static ALTERNATIVE_SUBGRAPHS: Pass = Pass::new(
    "tfl-get-alternative-subgraph",
    Anchor::Module,
    "Add versions of each annotated function for other devices, and in floats",
    run,
)
.with_options(&[DEVICES]);

const DEVICE: &str = "tac.device";
const ARITHMETIC: &str = "tac.inference_type";
const INTERFACE: &str = "tac.interface_name";

string_enum! {
    enum Arithmetic {
        Float = "FLOAT",
        Int8 = "QUANTIZED_INT8",
        Uint8 = "QUANTIZED_UINT8",
        Hybrid = "HYBRID",
    }
}

/// What the attributes of a function say about it.
#[derive(Clone, PartialEq)]
struct Version {
    interface: String,
    device: Device,
    arithmetic: Arithmetic,
}

impl Version {
    fn of(ir: &Ir, function: OpId) -> Result<Self, Diagnostic> {
        let attrs = ir.attrs(function);
        let lacks = |what| ir.error(function, format!("needs {what}"));
        let device = attrs.get::<String>(DEVICE).and_then(|name| Device::named(&name));
        Ok(Self {
            interface: attrs.get(INTERFACE).ok_or_else(|| lacks("a 'tac.interface_name'"))?,
            device: device.ok_or_else(|| lacks("CPU, GPU or NNAPI as its 'tac.device'"))?,
            arithmetic: attrs
                .get(ARITHMETIC)
                .ok_or_else(|| lacks("a known 'tac.inference_type'"))?,
        })
    }

    fn alternatives(&self, devices: &[Device]) -> Vec<Self> {
        let is_quantized = matches!(self.arithmetic, Arithmetic::Int8 | Arithmetic::Uint8);
        let on = |&device: &Device| {
            let kinds =
                is_quantized.then_some(self.arithmetic).into_iter().chain([Arithmetic::Float]);
            kinds.map(move |arithmetic| Self { device, arithmetic, ..self.clone() })
        };
        devices.iter().flat_map(on).filter(|version| version != self).collect()
    }

    fn annotate(&self, attrs: &mut Attrs) {
        attrs.set(DEVICE, self.device);
        attrs.set(ARITHMETIC, self.arithmetic);
    }
}

fn run(ir: &mut Ir, module: OpId, context: &mut Context<'_>) -> PassResult {
    let mut devices = Vec::new();
    for name in context.options.list(DEVICES) {
        let unknown = || {
            Diagnostic::options(format!("has no device {name:?}"))
                .help("list CPU, GPU or NNAPI in device-specs")
                .of(ir, module)
        };
        let device = Device::named(name).ok_or_else(unknown)?;
        if !devices.contains(&device) {
            devices.push(device);
        }
    }
    if devices.is_empty() {
        return Err(Diagnostic::options("needs devices, as in device-specs=CPU,GPU")
            .of(ir, module)
            .into());
    }
    let annotated = Func::all_in(ir, module)
        .into_iter()
        .filter(|&function| ir.attrs(function).contains(DEVICE));
    let originals = annotated.map(|function| Ok((function, Version::of(ir, function)?)));
    let originals = originals.collect::<Result<Vec<_>, Diagnostic>>()?;
    let mut table = SymbolTable::of(ir, module);
    let Some(body) = ir.body(module) else {
        return Ok(());
    };
    for (function, own) in originals {
        for version in own.alternatives(&devices) {
            let copy = ir.copy_op(function, At::End(body), &mut ValueMap::default());
            if version.arithmetic != own.arithmetic && own.arithmetic != Arithmetic::Hybrid {
                float::compute_in_floats(ir, copy)?;
            }
            apply(ir, copy, version.device.rules())?;
            publish(ir, copy, &version, &mut table);
        }
        // Last, so that no copy inherits what suits only this device.
        apply(ir, function, own.device.rules())?;
    }
    Ok(())
}

/// Names and annotates `copy`, or erases it if its device cannot run it.
fn publish(ir: &mut Ir, copy: OpId, version: &Version, table: &mut SymbolTable) {
    let Version { interface, device, arithmetic } = version;
    let mut ops = ir.walk(copy).split_off(1);
    ops.retain(|&op| {
        !(ir.has(op, Traits::CONSTANT) || ir.has(op, Traits::TERMINATOR) || ir.is::<NoValue>(op))
    });
    if !ops.iter().all(|&op| ir.callee(op).is_some() || device.runs(ir, op)) {
        return ir.erase(copy);
    }
    let name = table.fresh(&format!("{interface}_{}_{}", device.as_str(), arithmetic.as_str()));
    ir.attrs_mut(copy).set("sym_name", name.as_str().to_owned());
    Func::make_private(ir, copy);
    ops.into_iter().chain([copy]).for_each(|op| version.annotate(ir.attrs_mut(op)));
}
