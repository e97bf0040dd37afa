//! Imports calibration ranges from TensorFlow's `QuantizationInfo` as statistics ops.

use regex_lite::Regex;
use rustc_hash::FxHashMap;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassOption, PassResult};
use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{At, Dense, Diagnostic, Ir, Location, LocationKind, OpId, Value};
use tensorkiln_tf_import::text_proto::{self, Error, Field, Message};

use super::annotations::Stats;

pub(crate) static IMPORT_STATS: Pass = Pass::new(
    "quant-import-stats",
    Anchor::Function,
    "Note given ranges on the float results of the ops that they name",
    run,
)
.with_options(&[STATS]);

const STATS: PassOption =
    PassOption::text("stats", "The ranges, as a `QuantizationInfo` in text form");

fn run(ir: &mut Ir, function: OpId, context: &mut Context<'_>) -> PassResult {
    let info = Info::parse(context.options.text(STATS).unwrap_or_default()).map_err(|why| {
        Diagnostic::options(format!("cannot read its statistics: {why}")).of(ir, function)
    })?;
    let mut planned = Vec::new();
    for op in ir.walk(function) {
        let Some(entry) = info.find(name_of(ir.location(op)).unwrap_or_default()) else { continue };
        for stats in entry.results(ir, op).into_iter().filter_map(|result| entry.stats(result)) {
            stats.check(ir.ty(stats.arg)).map_err(|why| why.of(ir, op))?;
            planned.push((op, stats));
        }
    }
    for (op, stats) in planned.into_iter().rev() {
        let result = stats.arg;
        let location = ir.location(op).clone();
        let added = ir.build(At::After(op), &location, stats, &[ir.ty(result)]);
        ir.replace_uses_if(result, ir.result(added), |_, used| used.user != added);
    }
    Ok(())
}

/// Of fused locations, the first that is a name counts.
fn name_of(location: &Location) -> Option<&str> {
    let parts = match location.kind()? {
        LocationKind::Fused { parts, .. } => parts,
        _ => std::slice::from_ref(location),
    };
    parts.iter().find_map(|part| match part.kind()? {
        LocationKind::Name { name, .. } => Some(&**name),
        _ => None,
    })
}

#[derive(Default)]
struct Info {
    named: FxHashMap<String, Entry>,
    patterns: Vec<(Regex, Entry)>,
}

struct Entry {
    /// The result that a suffix such as `:1` picks.
    port: Option<usize>,
    ranges: Vec<[f32; 2]>,
    axis: i64,
}

impl Info {
    fn parse(text: &str) -> Result<Self, Error> {
        let message = text_proto::parse(text.as_bytes())?;
        let mut info = Self::default();
        message.allow_only(&["entries"])?;
        for fields in message.all("entries") {
            let fields = fields.message()?;
            fields.allow_only(&["name", "name_regex", "params", "meta"])?;
            let Some(key) = fields.get("name").or(fields.get("name_regex")) else { continue };
            let numbered = key.text()?.rsplit_once(':');
            let numbered =
                numbered.and_then(|(name, port)| Some((name, port.parse::<i64>().ok()?)));
            let name = numbered.map_or(key.text()?, |(name, _)| name);
            let entry = Entry::parse(fields, numbered.and_then(|(_, port)| port.try_into().ok()))?;
            match (key.name(), name) {
                (_, "") => {}
                ("name", _) => _ = info.named.entry(name.to_owned()).or_insert(entry),
                _ => {
                    let malformed = |why| key.expected(format!("a regular expression ({why})"));
                    info.patterns.push((Regex::new(name).map_err(malformed)?, entry));
                }
            }
        }
        Ok(info)
    }

    fn find(&self, name: &str) -> Option<&Entry> {
        let by_pattern = || Some(&self.patterns.iter().find(|(regex, _)| regex.is_match(name))?.1);
        self.named.get(name).or_else(by_pattern)
    }
}

impl Entry {
    fn parse(fields: &Message, port: Option<usize>) -> Result<Self, Error> {
        // An absent field is 0.
        let number = |message: &Message, outer, inner| {
            let outer = message.get(outer).map(Field::message).transpose()?;
            outer.and_then(|message| message.get(inner)).map_or(Ok(0.0), Field::float)
        };
        let range = |params: &Field| {
            let end = |name| Ok(number(params.message()?, "min_max", name)? as f32);
            Ok([end("min")?, end("max")?])
        };
        let ranges = fields.all("params").map(range).collect::<Result<_, Error>>()?;
        Ok(Self { port, ranges, axis: number(fields, "meta", "quantize_axis")? as i64 })
    }

    /// The result that it picks if that is a float tensor, and otherwise all that are.
    fn results(&self, ir: &Ir, op: OpId) -> Vec<Value> {
        let is_float = |value: &&Value| {
            ir.ty(**value).shape().is_some() && ir.ty(**value).dtype().is_some_and(DType::is_float)
        };
        match self.port.and_then(|port| ir.results(op).get(port)).filter(is_float) {
            Some(&picked) => vec![picked],
            None => ir.results(op).iter().filter(is_float).copied().collect(),
        }
    }

    fn stats(&self, arg: Value) -> Option<Stats> {
        let rows = Tensor::from_values(DType::F32, &[self.ranges.len(), 2], self.ranges.concat());
        let is_per_axis = self.ranges.len() > 1;
        Some(Stats {
            arg,
            layer_stats: Tensor::vector(DType::F32, self.ranges.first()?.to_vec()).into(),
            axis_stats: rows.ok().filter(|_| is_per_axis).map(Dense::from),
            axis: is_per_axis.then_some(self.axis),
        })
    }
}
