//! `custom_call`, and the few call targets that the interpreter knows.

use tensorkiln_ir::tensor::{Comparison, Tensor};
use tensorkiln_ir::text::{Parser, Syntax};
use tensorkiln_ir::{AttrValue, Symbol, TypeKind};

use super::control::members;
use super::prelude::*;
use super::syntax::{parse_ending, print_ending};

pub(super) const OPS: OpList = ops![CustomCall];

/// How far apart `check.expect_close` lets floats be, in units in the last place.
const MAX_ULPS: u64 = 3;
/// How far apart `check.expect_almost_eq` lets floats be.
const TOLERANCE: f64 = 0.001;

/// A call to something that the program does not define.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.custom_call", variadic_results, implements(Verify, Execute), with = SYNTAX)]
pub struct CustomCall {
    /// The arguments.
    pub inputs: Vec<Value>,
    /// What is called.
    pub call_target_name: String,
    /// Whether the call matters apart from its results.
    #[op(default)]
    pub has_side_effect: bool,
    /// The target's options, as a string or a dictionary.
    pub backend_config: Option<Attr>,
    /// The calling convention.
    #[op(default = 1)]
    pub api_version: i32,
    /// Functions that the target may call.
    #[op(default)]
    pub called_computations: Vec<Symbol>,
    /// The order in memory of each operand's axes.
    pub operand_layouts: Option<Vec<Attr>>,
    /// The order in memory of each result's axes.
    pub result_layouts: Option<Vec<Attr>>,
    /// The results that share memory with operands.
    #[op(default)]
    pub output_operand_aliases: Vec<OutputOperandAlias>,
    /// How each result is tiled in memory.
    pub result_tilings: Option<Vec<Attr>>,
}

/// `@target(%a, %b) {attrs} : signature`
const SYNTAX: Syntax = Syntax::Custom {
    parse: |p, state| {
        state.attrs.set("call_target_name", Attr::from(p.symbol()?.as_str()));
        let operands = p.delimited(["(", ")"], Parser::operand)?;
        parse_ending(p, state, &operands)
    },
    print: |p, op| {
        let call: CustomCall = p.ir().get(op)?;
        p.space()
            .text(Symbol::new(&call.call_target_name))
            .text('(')
            .values(&call.inputs)
            .text(')');
        print_ending(p, op, &["call_target_name"])
    },
};

impl Verify for CustomCall {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        const TYPED_FFI: i32 = 4;
        check!(
            (0..=TYPED_FFI).contains(&self.api_version),
            "has the unknown api_version {}",
            self.api_version
        );
        check!(
            self.operand_layouts.is_some() == self.result_layouts.is_some(),
            "needs layouts for both operands and results"
        );
        let operands = v.types(&self.inputs);
        let results = v.types(v.results(op));
        let result =
            if let [only] = results[..] { only } else { TypeKind::Tuple(results.clone()).into() };
        check_layouts(&self.operand_layouts, &operands)?;
        check_layouts(&self.result_layouts, members(result).unwrap_or(&results))?;
        let part = |ty: Type, path: &Ints| {
            path.iter().try_fold(ty, |ty, &at| members(ty)?.get(at as usize).copied())
        };
        for alias in &self.output_operand_aliases {
            let from = operands
                .get(alias.operand_index as usize)
                .and_then(|&ty| part(ty, &alias.operand_tuple_indices));
            let (from, to) = from
                .zip(part(result, &alias.output_tuple_indices))
                .ok_or("aliases a value that it does not have")?;
            // A buffer may alias a tensor.
            check!(
                from.shape().is_none() || to.shape().is_none() || from.unify(to).is_some(),
                "aliases a {from} with a {to}"
            );
        }
        match self.backend_config {
            Some(Attr::Dict(_)) if self.api_version != TYPED_FFI => {
                Err("needs api_version 4 for a dictionary".into())
            }
            None | Some(Attr::Dict(_) | Attr::String(_)) => Ok(()),
            Some(_) => Err("needs a string or a dictionary as its backend_config".into()),
        }
    }
}

fn check_layouts(layouts: &Option<Vec<Attr>>, types: &[Type]) -> Result<(), String> {
    let Some(layouts) = layouts else { return Ok(()) };
    check!(layouts.len() == types.len(), "needs one layout per operand and result");
    for (layout, ty) in layouts.iter().zip(types) {
        let rank = ty.shape().and_then(Shape::rank);
        let is_order = |rank| {
            Ints::from_attr(layout)
                .is_some_and(|order| order.len() == rank && order.axes(rank).is_ok())
        };
        check!(
            members(*ty).is_none() && rank.is_none_or(is_order),
            "has the layout {layout}, which is no order of the axes of {ty}"
        );
    }
    Ok(())
}

impl CustomCall {
    /// The name of the call by which JAX checks a constraint on symbolic sizes.
    pub const SHAPE_ASSERTION: &str = "shape_assertion";

    /// Whether the call only tells a partitioner something, and gives its operands.
    pub(crate) fn is_annotation(&self) -> bool {
        const ANNOTATIONS: [&str; 4] = [
            "Sharding",
            "LayoutConstraint",
            "annotate_device_placement",
            "xla.sdy.FuncResultSharding",
        ];
        ANNOTATIONS.contains(&self.call_target_name.as_str())
    }
}

/// The message of the shape assertion `op`, with those of its `values` filled in that are known.
pub(crate) fn assertion_message(
    ir: &tensorkiln_ir::Ir,
    op: OpId,
    values: impl Iterator<Item = Option<i64>>,
) -> String {
    let template = ir
        .attrs(op)
        .get("error_message")
        .unwrap_or_else(|| "a constraint on the shapes does not hold".to_owned());
    values.skip(1).enumerate().fold(template, |text, (at, value)| {
        text.replace(&format!("{{{at}}}"), &value.map_or("?".to_owned(), |value| value.to_string()))
    })
}

impl Execute for CustomCall {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        operands: Vec<Datum>,
    ) -> Outcome {
        let ir = interpreter.ir();
        let target = self.call_target_name.as_str();
        let number = |datum: &Datum| datum.tensor().ok()?.to_vec::<i64>().first().copied();
        let verdict = match (target, &operands[..]) {
            _ if self.is_annotation() => return Ok(operands),
            (Self::SHAPE_ASSERTION, [holds, ..]) if number(holds) == Some(0) => {
                Err(assertion_message(ir, op, operands.iter().map(number)))
            }
            (Self::SHAPE_ASSERTION, _) => Ok(()),
            (_, [Datum::Tensor(actual), Datum::Tensor(expected)])
                if let Some(agree) = comparator(target) =>
            {
                compare(actual, expected, agree).map_err(|why| format!("{target}: {why}"))
            }
            _ => {
                let message = format!("fails: the target '{target}' is not known");
                return Err(Diagnostic::unsupported(message).of(ir, op));
            }
        };
        verdict
            .map(|()| Vec::new())
            .map_err(|why| Diagnostic::execution(format!("fails: {why}")).of(ir, op))
    }
}

/// Whether two floats of a type that are not equal pass a check all the same.
type Comparator = fn(f64, f64, DType) -> bool;

fn comparator(target: &str) -> Option<Comparator> {
    Some(match target {
        "check.expect_eq" => |_, _, _| false,
        "check.expect_almost_eq" => {
            |a, b, _| a.is_nan() && b.is_nan() || (a - b).abs() <= TOLERANCE
        }
        "check.expect_close" => |a, b, dtype| {
            let rank = |x: f64| i128::from(dtype.float_to_bits(x.abs())) * x.signum() as i128;
            a.is_nan() && b.is_nan()
                || a.is_finite() && b.is_finite() && rank(a).abs_diff(rank(b)) <= MAX_ULPS.into()
        },
        _ => return None,
    })
}

fn compare(actual: &Tensor, expected: &Tensor, agree: Comparator) -> Result<()> {
    let x = Term::from(actual.clone());
    let y = Term::from(expected.clone());
    let equal = x.with_shape(y.shape())?.compare(Comparison::Equal, &y)?.tensor()?.to_vec::<i64>();
    let dtype = actual.dtype().complex_part().unwrap_or(actual.dtype());
    let pairs = actual.to_vec::<[f64; 2]>().into_iter().zip(expected.to_vec::<[f64; 2]>());
    for (at, (a, b)) in pairs.enumerate().filter(|(at, _)| equal[*at] == 0) {
        let passes = dtype.is_float()
            && (0..2).all(|part| a[part] == b[part] || agree(a[part], b[part], dtype));
        let shown = |parts: [f64; 2]| {
            if actual.dtype().is_complex() {
                format!("{parts:?}")
            } else {
                format!("{:?}", parts[0])
            }
        };
        ensure!(passes, "element {at} is {}, not {}", shown(a), shown(b));
    }
    Ok(())
}
