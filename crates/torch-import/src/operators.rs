//! From the name of a node's operator to an op of the dialect.

use std::sync::LazyLock;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use tensorkiln_ir::{Diagnostic, Diagnostics, OpDef};

use crate::schema::Graph;
use crate::synonyms::{CONTIGUOUS, Detail, IDENTITY, NOTHING, SYNONYMS};
use crate::{control, origin};

#[derive(Clone, Copy)]
pub(crate) enum Meaning {
    Op(&'static OpDef),
    Identity,
    Contiguous,
    Nothing,
}

#[derive(Clone, Copy)]
pub(crate) struct Operator {
    pub(crate) meaning: Meaning,
    pub(crate) details: &'static [Detail],
    /// The number in a name such as `max_pool2d`.
    pub(crate) spatial: Option<i64>,
    /// Whether the result replaces the first argument, as that of `add_` does.
    pub(crate) is_in_place: bool,
    /// Whether the result has a storage of its own, as that of `view_copy` has.
    pub(crate) copies: bool,
}

type Entry = Option<(Meaning, &'static [Detail])>;

static BY_NAME: LazyLock<FxHashMap<&str, Entry>> = LazyLock::new(|| {
    let ops = FxHashMap::from_iter(
        tensorkiln_aten::DIALECT.op_defs().map(|def| (def.short_name(), Meaning::Op(def))),
    );
    let meaning = |op| match op {
        IDENTITY => Some(Meaning::Identity),
        CONTIGUOUS => Some(Meaning::Contiguous),
        NOTHING => Some(Meaning::Nothing),
        _ => ops.get(op).copied(),
    };
    let own = ops.iter().map(|(&name, &meaning)| (name, Some((meaning, &[][..]))));
    let others = SYNONYMS.iter().flat_map(|&(names, op, details)| {
        names.split_whitespace().map(move |name| (name, op, details))
    });
    own.chain(
        others.map(|(name, op, details)| (name, meaning(op).map(|meaning| (meaning, details)))),
    )
    .collect()
});

/// The name of an operator and of its overload, from `torch.ops.aten.add.Tensor` or `_operator.add`. Outside of ATen
/// it starts with its namespace.
fn split(target: &str) -> (&str, &str) {
    let Some((name, overload)) =
        target.strip_prefix("torch.ops.").and_then(|path| path.rsplit_once('.'))
    else {
        return (target, "");
    };
    (name.strip_prefix("aten.").unwrap_or(name), overload)
}

impl Operator {
    pub(crate) fn named(target: &str) -> Option<Self> {
        let (name, overload) = split(target);
        let name = name.strip_prefix("special_").unwrap_or(name);
        let plain = |name: &str| Self::exactly(name, overload);
        let in_place = || {
            let assigning = name.strip_prefix("__i").map(|rest| format!("__{rest}"));
            Some(Self {
                is_in_place: true,
                ..plain(assigning.as_deref().or(name.strip_suffix('_'))?)?
            })
        };
        plain(name)
            .or_else(in_place)
            .or_else(|| Some(Self { copies: true, ..plain(name.strip_suffix("_copy")?)? }))
    }

    fn exactly(name: &str, overload: &str) -> Option<Self> {
        let counted =
            (1..=3).find_map(|count| Some((count, name.split_once(&format!("{count}d"))?)));
        let find = |name: &str| {
            BY_NAME.get(format!("{name}.{overload}").as_str()).or(BY_NAME.get(name)).copied()
        };
        let (meaning, details) = find(name)
            .or_else(|| counted.and_then(|(_, (start, end))| find(&format!("{start}{end}"))))??;
        let spatial = counted.map(|(count, _)| count);
        Some(Self {
            meaning,
            details,
            spatial,
            is_in_place: false,
            copies: details.contains(&Detail::Copies),
        })
    }
}

/// The operators of a program, each looked up once.
pub(crate) struct Operators<'g>(FxHashMap<&'g str, Option<Operator>>);

impl<'g> Operators<'g> {
    /// It fails with all that are unknown, each with the modules that use it.
    pub(crate) fn of(graph: &'g Graph) -> Result<Self, Diagnostics> {
        const MAX_LISTED: usize = 3;
        let mut known = FxHashMap::default();
        let mut unknown = IndexMap::<_, Vec<_>>::new();
        for node in graph.all_nodes() {
            let operator =
                known.entry(&*node.target).or_insert_with(|| Operator::named(&node.target));
            if operator.is_none() && !control::is_known(&node.target) {
                unknown
                    .entry(node.target.trim_start_matches("torch.ops."))
                    .or_default()
                    .push(origin::location(node));
            }
        }
        let error = |(name, places): (&str, Vec<tensorkiln_ir::Location>)| {
            let others = Vec::from_iter(
                places.iter().skip(1).take(MAX_LISTED).filter_map(|place| place.name()),
            );
            let also = match (others.len(), places.len() - 1 - others.len()) {
                (0, _) => String::new(),
                (_, 0) => format!(" (also in {})", others.join(", ")),
                (_, more) => format!(" (also in {} and {more} more)", others.join(", ")),
            };
            let help = match name.starts_with("aten.") {
                true => "replace it in the model, or try to save program.run_decompositions()",
                false => "replace it in the model with PyTorch's own operators",
            };
            Diagnostic::unsupported(format!("the operator {name} is not supported{also}"))
                .at(&places[0])
                .help(help)
        };
        Diagnostics::check(unknown.into_iter().map(error).collect()).map(|()| Self(known))
    }

    /// `None` for a higher-order operator.
    pub(crate) fn get(&self, target: &str) -> Option<Operator> {
        self.0.get(target).copied().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synonyms::UNKNOWN;

    #[test]
    fn each_synonym_names_an_op_and_its_fields() {
        for &(names, op, details) in SYNONYMS.iter().filter(|(_, op, _)| *op != UNKNOWN) {
            let name = names.split_whitespace().next().unwrap();
            let (meaning, _) = BY_NAME[name].unwrap_or_else(|| panic!("there is no op {op}"));
            let Meaning::Op(def) = meaning else { continue };
            for detail in details {
                use Detail::*;
                if let Renames(_, field)
                | Int(field, _)
                | Ints(field, _)
                | Real(field, _)
                | Flag(field, _)
                | Word(field, _) = detail
                {
                    assert!(
                        def.fields().iter().any(|own| own.name == *field),
                        "{op} has no field {field}"
                    );
                }
            }
        }
    }
}
