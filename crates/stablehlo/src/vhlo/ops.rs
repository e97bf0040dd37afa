//! Between an op's versioned form and its StableHLO form. The versioned one has every attribute,
//! defaults included, with records spread into their fields and lists as dense tensors.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;
use tensorkiln_ir::bytecode::{Error, Property, Result, declared_properties};
use tensorkiln_ir::dialects::func;
use tensorkiln_ir::op::OpList;
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Attr, AttrValue, Attrs, Diagnostic, Ir, Op, OpDef, OpId, Symbol, Type, ops};

use super::attrs::ApiVersion;
use super::{DIALECT, Version, history, types};
use crate::attrs::*;
use crate::{
    AllGather, AllReduce, AllToAll, Composite, DynamicGather, Gather, Recv, Reduce, ReduceScatter,
    ReduceWindow, Scatter, SelectAndScatter, Send,
};

/// Attributes that are unit attributes in StableHLO and booleans in VHLO.
const UNITS: [&str; 2] = ["use_global_device_ids", "has_dynamic_root"];
/// Attributes that name functions, which in VHLO they do with strings.
const SYMBOLS: [&str; 3] = ["callee", "decomposition", "called_computations"];

/// The ops whose body may accumulate in a wider type than that of their operands.
const REDUCTIONS: OpList =
    ops![Reduce, ReduceWindow, AllReduce, ReduceScatter, Scatter, SelectAndScatter];

/// One version of an op.
struct VersionedOp {
    def: &'static OpDef,
    is_second: bool,
}

impl VersionedOp {
    fn named(versioned: &str) -> Option<Self> {
        static DEFS: LazyLock<FxHashMap<&str, &OpDef>> = LazyLock::new(|| {
            let defs = func::DIALECT.op_defs().chain(crate::DIALECT.op_defs());
            // Both dialects have a `return`, and the later one stays.
            defs.map(|def| (def.short_name(), def)).collect()
        });
        let (name, number) = versioned.rsplit_once("_v")?;
        let def = *DEFS.get(name)?;
        let is_second = number == "2" && history::of(name).second.is_some();
        (is_second || number == "1").then_some(Self { def, is_second })
    }

    /// If the attribute `name` is a record that VHLO spreads, its schema and the new name of each
    /// field that is kept.
    fn spread(&self, name: &str) -> Option<(&'static Schema, Vec<(&'static str, &'static str)>)> {
        let is_any = |kinds: OpList| kinds.iter().any(|kind| kind() == self.def);
        let schema = match name {
            "channel_handle" if is_any(ops![Send, Recv]) => {
                return Some((
                    Channel::SCHEMA,
                    vec![("handle", "channel_id"), ("type", "channel_type")],
                ));
            }
            "channel_handle" => {
                return Some((Channel::SCHEMA, vec![("handle", "channel_id")]));
            }
            "dimension_numbers" if is_any(ops![Gather, DynamicGather]) => GatherDims::SCHEMA,
            "dimension_numbers" => ConvDims::SCHEMA,
            "dot_dimension_numbers" => DotDims::SCHEMA,
            "scatter_dimension_numbers" => ScatterDims::SCHEMA,
            "algorithm" => DotAlgorithm::SCHEMA,
            _ => return None,
        };
        Some((schema, schema.fields.iter().map(|field| (field.name, field.name)).collect()))
    }

    /// The attributes that only the second form has, if this is the first.
    fn lacks(&self) -> &'static [&'static str] {
        if self.is_second { &[] } else { history::of(self.def.short_name()).added }
    }

    /// The first form of a dynamic convolution has a padding attribute too, which means nothing.
    fn has_unused_padding(&self) -> bool {
        self.def == crate::DynamicConv::def() && !self.is_second
    }
}

pub(super) fn properties(def: &OpDef, _: usize) -> Vec<Property> {
    let Some(form) = VersionedOp::named(def.short_name()) else { return Vec::new() };
    let flat = |(name, _)| {
        form.spread(name)
            .map_or(vec![name], |(_, fields)| fields.into_iter().map(|(_, flat)| flat).collect())
    };
    let mut names: Vec<_> = declared_properties(form.def).into_iter().flat_map(flat).collect();
    names.retain(|name| !form.lacks().contains(name));
    names.extend(form.has_unused_padding().then_some("padding"));
    names.sort_unstable();
    names.into_iter().map(|name| (name, false)).collect()
}

/// What VHLO stores for an attribute that is absent. `attrs` are the op's others, in VHLO's form.
fn default(name: &str, attrs: &Attrs) -> Attr {
    let axes: Ints = attrs
        .get("window_dimensions")
        .or(attrs.get("input_spatial_dimensions"))
        .unwrap_or_default();
    let filled = |dtype, sizes: &[usize], value: i64| {
        let all = Tensor::from_values(dtype, sizes, vec![value; sizes.iter().product()]);
        Attr::Dense(all.expect("there is a value per element").into())
    };
    match name {
        "sym_visibility" | "backend_config" | "infeed_config" | "outfeed_config" => "".into(),
        "channel_id" | "version" => 0_i64.into_attr(),
        "dimension" => (-1_i64).into_attr(),
        "api_version" => 1_i32.into_attr(),
        "compare_type" => Order::Natural.into_attr(),
        "composite_attributes" => Attrs::new().into_attr(),
        "precision_config" => vec![Precision::Default; 2].into_attr(),
        "result_accuracy" => {
            Accuracy { atol: 0.0, rtol: 0.0, ulps: 0, mode: AccuracyMode::Default }.into_attr()
        }
        "window_strides" | "lhs_dilation" | "rhs_dilation" | "base_dilations"
        | "window_dilations" => filled(DType::I64, &[axes.len()], 1),
        "window_reversal" => filled(DType::Bool, &[axes.len()], 0),
        "padding" => filled(DType::I64, &[axes.len(), 2], 0),
        "lower" | "unique_indices" | "indices_are_sorted" => Attr::Bool(false),
        _ if name.starts_with("is_") || name.starts_with("has_") || UNITS.contains(&name) => {
            Attr::Bool(false)
        }
        _ if name.ends_with("_dims")
            || name.ends_with("_dimensions")
            || name == "source_target_pairs" =>
        {
            filled(DType::I64, &[0], 0)
        }
        _ if DotAlgorithm::SCHEMA.fields.iter().any(|field| field.name == name) => {
            Attr::Type(Type::none())
        }
        _ => Attr::Array([].into()),
    }
}

pub(super) fn upgrade(ir: &mut Ir) -> Result<()> {
    for op in
        ir.walk(ir.root()).into_iter().filter(|&op| ir.def(op).is_in(&DIALECT)).collect::<Vec<_>>()
    {
        let unknown = || {
            Error::Unsupported(format!(
                "the op '{}' is newer than StableHLO {}, the newest that is known here",
                ir.name(op),
                Version::NEWEST
            ))
        };
        let mut form = VersionedOp::named(ir.def(op).short_name()).ok_or_else(unknown)?;
        if form.def == crate::Return::def()
            && ir.parent_op(op).is_some_and(|parent| ir.is::<func::Func>(parent))
        {
            form.def = func::Return::def();
        }
        *ir.attrs_mut(op) = upgraded(&form, ir.attrs(op));
        ir.set_def(op, form.def);
    }
    Ok(())
}

fn upgraded(form: &VersionedOp, flat: &Attrs) -> Attrs {
    let mut attrs = flat.clone();
    if form.has_unused_padding() {
        attrs.remove("padding");
    }
    let is_default = |name: &str| flat.attr(name).is_none_or(|attr| *attr == default(name, flat));
    for (name, is_optional) in declared_properties(form.def) {
        let value = match form.spread(name) {
            Some((schema, fields)) => {
                let record =
                    fields.iter().filter_map(|&(field, flat)| Some((field, attrs.remove(flat)?)));
                (schema.build)(&record.collect())
                    .filter(|_| !is_optional || !fields.iter().all(|(_, flat)| is_default(flat)))
            }
            None => attrs.remove(name).filter(|_| !is_optional || !is_default(name)),
        };
        let is_list = form.def.short_form(name).is_some() && name != "padding";
        value.into_iter().for_each(|value| {
            attrs.set(
                name,
                match value {
                    Attr::Bool(true) if UNITS.contains(&name) => Attr::Unit,
                    Attr::Dense(list) if is_list && list.tensor().sizes().len() == 1 => {
                        Attr::DenseArray(list)
                    }
                    value if SYMBOLS.contains(&name) => as_symbols(&value),
                    value => value,
                },
            )
        });
    }
    // Layouts are given for both sides or for neither, and one side may have no values.
    let layouts = ["operand_layouts", "result_layouts"];
    if layouts.iter().any(|name| attrs.contains(name))
        && let Some(absent) = layouts.into_iter().find(|name| !attrs.contains(name))
    {
        attrs.set(absent, default(absent, flat));
    }
    attrs
}

fn as_symbols(attr: &Attr) -> Attr {
    match attr {
        Attr::Array(items) => Attr::Array(items.iter().map(as_symbols).collect()),
        _ => attr.as_str().map_or_else(|| attr.clone(), |name| Symbol::new(name).into_attr()),
    }
}

/// Gives `op` the last form that `version` has, or says why none can express it.
pub(super) fn downgrade(ir: &mut Ir, op: OpId, version: Version) -> Result<(), Diagnostic> {
    let def = ir.def(op);
    let name = def.short_name();
    if !def.is_in(&crate::DIALECT) && !def.is_in(&func::DIALECT) {
        return Err(Diagnostic::unsupported("it is not a StableHLO op"));
    }
    let history = history::of(name);
    let form =
        VersionedOp { def, is_second: history.second.is_some_and(|second| second <= version) };
    let mut attrs = flattened(&form, ir.attrs(op));
    let uses_added =
        history.added.iter().any(|name| attrs.attr(name) != Some(&default(name, &attrs)));
    let is_variadic =
        ir.is_any(op, ops![AllGather, AllReduce, AllToAll]) && ir.operands(op).len() != 1;
    let has_regions = ir.is::<Composite>(op) && !ir.regions(op).is_empty();

    let promotes = ir.body(op).is_some()
        && ir.is_any(op, REDUCTIONS)
        && ir
            .operands(op)
            .iter()
            .zip(ir.results(op))
            .any(|(&from, &to)| ir.ty(from).element() != ir.ty(to).element());
    let needs = [
        history.second.filter(|_| uses_added || is_variadic || has_regions),
        ir.defined_by(op).into_iter().map(|value| types::since(ir.ty(value))).max(),
        matches!(attrs.attr("backend_config"), Some(Attr::Dict(_))).then_some(Version(1, 3)),
        promotes.then_some(Version(0, 17)),
    ];
    let needed = needs.into_iter().flatten().fold(history.first, Version::max);
    if needed > version {
        return Err(Diagnostic::unsupported(format!("it needs version {needed}")));
    }
    form.lacks().iter().for_each(|name| drop(attrs.remove(name)));
    if let Some(number) = attrs.get("api_version").filter(|_| def == crate::CustomCall::def()) {
        attrs.set("api_version", Attr::dialect(ApiVersion(number)));
    }
    *ir.attrs_mut(op) = attrs;
    ir.set_def(
        op,
        DIALECT.undeclared_op(&format!("vhlo.{name}_v{}", 1 + u8::from(form.is_second))),
    );
    Ok(())
}

fn flattened(form: &VersionedOp, nested: &Attrs) -> Attrs {
    let mut attrs = nested.clone();
    let mut absent = Vec::from_iter(form.has_unused_padding().then_some("padding"));
    for (name, _) in declared_properties(form.def) {
        let value = attrs.remove(name);
        let fields = form.spread(name).map_or(vec![(name, value.as_ref())], |(_, fields)| {
            let record = value.as_ref().and_then(Attr::downcast::<Record>);
            fields
                .into_iter()
                .map(|(field, flat)| (flat, record.and_then(|record| record.fields.attr(field))))
                .collect()
        });
        for (name, value) in fields {
            match value {
                Some(Attr::Unit) => attrs.set(name, true),
                Some(Attr::DenseArray(list)) => attrs.set(name, list.clone()),
                Some(value) => attrs.set(name, value.clone()),
                None => absent.push(name),
            }
        }
    }
    absent.into_iter().for_each(|name| attrs.set(name, default(name, &attrs)));
    attrs
}
