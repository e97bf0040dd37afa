//! Recipes in the JSON format of ai-edge-quantizer, in its present and its earlier forms.

use indexmap::{IndexMap, IndexSet};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use tensorkiln_ir::Diagnostic;

use super::{ANY, Recipe, Rule};
use crate::{Error, Granularity, Method, Result, Scheme, WeightFormat};

const NONE: &str = "no_quantize";
const CASTING: &str = "float_casting";
/// Algorithms that differ only in how they choose ranges. All get our own choice.
const UNIFORM: [&str; 4] =
    ["min_max_uniform_quantize", "OCTAV", "MSE", "dequantized_weight_recovery"];
const GPTQ: &str = "GPTQ";
const OSCAR: &str = "OSCAR";
/// The second name asks for a custom op. It gets the built-in ops of the first, which compute the same.
const HADAMARD: [&str; 2] = ["DECOMPOSED_HADAMARD_ROTATION", "HADAMARD_ROTATION"];

impl Recipe {
    /// Reads a list of rules. As in ai-edge-quantizer, all rules with one regex count at the place of the first
    /// of them, and one for `*` replaces those before it.
    pub fn from_json(text: &str) -> Result<Self> {
        let stored: Vec<StoredRule> = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        let rule = |(stored, number): (StoredRule, _)| {
            stored.rule().map_err(|problem| Error::Entry { part: "rule", number, problem })
        };
        let mut by_regex = IndexMap::<String, Vec<Rule>>::new();
        for rule in stored.into_iter().zip(1..).map(rule) {
            let rule = rule?;
            let group = by_regex.entry(rule.scope.to_string()).or_default();
            group.retain(|earlier| rule.kind != ANY || earlier.is_boundary());
            group.push(rule);
        }
        Ok(Self(by_regex.into_values().flatten().collect()))
    }

    /// The rules as [`from_json`](Self::from_json) reads them.
    pub fn to_json(&self) -> String {
        let mut stored = Vec::<StoredRule>::new();
        let mut regexes = IndexSet::<String>::new();
        for rule in &self.0 {
            let mut next = StoredRule::of(rule);
            // A rule that reading would move, or that would replace others, needs a spelling of its own.
            let stays = |regex: &String| {
                rule.is_boundary() || rule.kind != ANY && regexes.last() == Some(regex)
            };
            while regexes.contains(&next.regex) && !stays(&next.regex) {
                next.regex = format!("(?:{})", next.regex);
            }
            regexes.insert(next.regex.clone());
            stored.push(next);
        }
        serde_json::to_string_pretty(&stored).expect("rules hold nothing that JSON cannot") + "\n"
    }
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct StoredRule {
    regex: String,
    operation: String,
    algorithm_key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    op_config: Option<OpConfig>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct OpConfig {
    #[serde(skip_serializing_if = "Option::is_none")]
    activation_tensor_config: Option<TensorConfig>,
    weight_tensor_config: Option<TensorConfig>,
    compute_precision: Precision,
    explicit_dequantize: bool,
    skip_checks: bool,
    min_weight_elements: usize,
}

#[derive(Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
enum Precision {
    #[default]
    Float,
    Integer,
}

/// Other fields are parameters of algorithms, which we pass over.
#[derive(Deserialize, Serialize)]
struct TensorConfig {
    num_bits: u32,
    symmetric: Option<bool>,
    granularity: Option<String>,
    dtype: Option<String>,
    /// How earlier recipes say what `granularity` now does.
    #[serde(default, skip_serializing)]
    block_size: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    algorithm_params: Option<Parameters>,
    /// Earlier recipes have this here, and not in `algorithm_params`.
    #[serde(default, skip_serializing)]
    max_hadamard_size: Option<usize>,
}

#[derive(Deserialize, Serialize)]
struct Parameters {
    max_hadamard_size: Option<usize>,
}

impl TensorConfig {
    fn of(
        WeightFormat { bits, granularity, is_symmetric, method }: WeightFormat,
        dtype: &str,
    ) -> Self {
        let granularity = Some(match granularity {
            Granularity::Tensor => "TENSORWISE".to_owned(),
            Granularity::Channel => "CHANNELWISE".to_owned(),
            Granularity::Block(length) => format!("BLOCKWISE_{length}"),
        });
        Self {
            num_bits: bits,
            symmetric: Some(is_symmetric),
            granularity,
            dtype: Some(dtype.into()),
            block_size: 0,
            algorithm_params: match method {
                Method::Hadamard(size) if size < usize::MAX => {
                    Some(Parameters { max_hadamard_size: Some(size) })
                }
                _ => None,
            },
            max_hadamard_size: None,
        }
    }

    /// The integers that this describes, which must have one of `widths`.
    fn format(&self, role: &str, widths: &[u32]) -> Result<WeightFormat, Diagnostic> {
        let bits = self.num_bits;
        let dtype = self.dtype.as_deref().unwrap_or("INT");
        if !widths.contains(&bits) || dtype != "INT" {
            return Err(Diagnostic::unsupported(format!(
                "{role} must be INT of {} or {} bits, not {dtype} of {bits}",
                Vec::from_iter(widths[..widths.len() - 1].iter().map(u32::to_string)).join(", "),
                widths[widths.len() - 1]
            )));
        }
        let word = self.granularity.as_deref().unwrap_or("TENSORWISE");
        let length = word
            .strip_prefix("BLOCKWISE_")
            .and_then(|digits| digits.parse().ok())
            .unwrap_or(self.block_size);
        let granularity = match (word, length) {
            (_, 32 | 64 | 128 | 256) => Granularity::Block(length),
            ("TENSORWISE", 0) => Granularity::Tensor,
            ("CHANNELWISE", 0) => Granularity::Channel,
            _ => {
                return Err(Diagnostic::invalid(format!(
                    "{word:?} is not TENSORWISE, CHANNELWISE, or BLOCKWISE_ with 32, 64, 128 or 256"
                )));
            }
        };
        Ok(WeightFormat {
            bits,
            granularity,
            is_symmetric: self.symmetric.unwrap_or(true),
            method: Method::Usual,
        })
    }
}

impl StoredRule {
    fn of(rule: &Rule) -> Self {
        let per_tensor = |bits, is_symmetric| WeightFormat {
            bits,
            granularity: Granularity::Tensor,
            is_symmetric,
            method: Method::Usual,
        };
        let key = |format: WeightFormat| match format.method {
            Method::Usual => UNIFORM[0],
            Method::Gptq => GPTQ,
            Method::Oscar => OSCAR,
            Method::Hadamard(_) => HADAMARD[0],
        };
        let config = |weights, is_integer: bool| OpConfig {
            weight_tensor_config: Some(weights),
            compute_precision: if is_integer { Precision::Integer } else { Precision::Float },
            explicit_dequantize: !is_integer,
            ..OpConfig::default()
        };
        let (key, op_config) = match rule.scheme {
            Scheme::Float => (NONE, None),
            Scheme::Half => {
                (CASTING, Some(config(TensorConfig::of(per_tensor(16, true), "FLOAT"), false)))
            }
            Scheme::Weights { format, is_hybrid, min_elements } => {
                let config = config(TensorConfig::of(format, "INT"), is_hybrid);
                (key(format), Some(OpConfig { min_weight_elements: min_elements, ..config }))
            }
            Scheme::Integer { bits, is_symmetric, format } => {
                let activations = TensorConfig::of(per_tensor(bits, is_symmetric), "INT");
                let config = config(TensorConfig::of(format, "INT"), true);
                (
                    key(format),
                    Some(OpConfig { activation_tensor_config: Some(activations), ..config }),
                )
            }
        };
        Self {
            regex: rule.scope.to_string(),
            operation: rule.kind.clone(),
            algorithm_key: key.to_owned(),
            op_config,
        }
    }

    fn rule(self) -> Result<Rule, Diagnostic> {
        let scope = Regex::new(&self.regex).map_err(|why| {
            Diagnostic::invalid(why).context(format!("{:?} is no regular expression", self.regex))
        })?;
        let config = self.op_config.unwrap_or_default();
        let scheme = match self.algorithm_key.as_str() {
            NONE => Scheme::Float,
            CASTING => Scheme::Half,
            key if UNIFORM.contains(&key) => config.scheme(Method::Usual)?,
            GPTQ => config.scheme(Method::Gptq)?,
            OSCAR => config.scheme(Method::Oscar)?,
            key if HADAMARD.contains(&key) => {
                let weights = config.weight_tensor_config.as_ref();
                let size = weights.and_then(|weights| {
                    weights
                        .max_hadamard_size
                        .or_else(|| weights.algorithm_params.as_ref()?.max_hadamard_size)
                });
                config
                    .scheme(Method::Hadamard(size.filter(|&size| size > 0).unwrap_or(usize::MAX)))?
            }
            key => {
                let error =
                    Diagnostic::unsupported(format!("the algorithm {key:?} is not supported"));
                return Err(error.help(format!(
                    "use {}, {GPTQ}, {OSCAR}, {}, {CASTING} or {NONE}",
                    UNIFORM[0], HADAMARD[0]
                )));
            }
        };
        Ok(Rule { scope, kind: self.operation, scheme, is_written: true })
    }
}

impl OpConfig {
    fn scheme(self, method: Method) -> Result<Scheme, Diagnostic> {
        let weights = self
            .weight_tensor_config
            .ok_or_else(|| Diagnostic::invalid("its op_config needs a weight_tensor_config"))?;
        let format = WeightFormat { method, ..weights.format("weights", &[2, 4, 8])? };
        let is_hybrid = self.compute_precision == Precision::Integer;
        let Some(activations) = self.activation_tensor_config else {
            return Ok(Scheme::Weights {
                format,
                is_hybrid,
                min_elements: self.min_weight_elements,
            });
        };
        let WeightFormat { bits, is_symmetric, .. } =
            activations.format("activations", &[8, 16])?;
        if matches!(method, Method::Hadamard(_)) {
            return Err(Diagnostic::unsupported("a Hadamard rotation needs activations in floats"));
        }
        if !format.is_symmetric || bits == 16 && !is_symmetric {
            return Err(Diagnostic::unsupported(
                "integer kernels need weights, and activations of 16 bits, to be symmetric",
            ));
        }
        Ok(Scheme::Integer { bits, is_symmetric, format })
    }
}
