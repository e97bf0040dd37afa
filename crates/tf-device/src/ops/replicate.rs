//! One computation on several devices, each with its own data.

use tensorkiln_ir::op::{OpList, SEGMENT_SIZES};
use tensorkiln_ir::text::{ParseResult, Parser, Printer, Syntax};
use tensorkiln_ir::{
    At, Attr, AttrValue, Attrs, BlockId, Datum, Diagnostic, Execute, InferTypes, Interpreter, Ir,
    Op, OpId, OpState, RegionId, Type, Value, Verifier, Verify, check, ops, tensor,
};

use super::Return;
use super::placement::{check_blocks, check_results};

pub(super) const OPS: OpList = ops![Replicate];

/// Runs its body `n` times at once. Its results are each replica's first, then each one's second,
/// and so on.
#[derive(Clone, Debug, Op)]
#[op(name = "tf_device.replicate", variadic_results, implements(Verify, InferTypes, Execute))]
#[op(with = Syntax::Custom { parse, print })]
pub struct Replicate {
    /// For each of the body's first arguments, its value in each replica.
    pub replicated_inputs: Vec<Value>,
    /// For each of its other arguments, one value that stands for those of all replicas.
    pub packed_inputs: Vec<Value>,
    /// The number of replicas.
    pub n: i32,
    /// For each alias that a launch in the body may name, its device in each replica.
    pub devices: Option<Attrs>,
    /// One block.
    pub body: RegionId,
}

impl Replicate {
    /// Far above the largest machine. It keeps a mistyped `n` from filling the memory with results.
    pub(crate) const MAX_REPLICAS: i32 = 1 << 16;

    /// The number of replicas.
    pub fn replicas(&self) -> usize {
        self.n.clamp(1, Self::MAX_REPLICAS) as usize
    }

    /// For each argument of the body, its value in each replica, or the one that is packed.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &[Value]> {
        self.replicated_inputs.chunks(self.replicas()).chain(self.packed_inputs.chunks(1))
    }

    /// The body's arguments in one replica.
    pub fn inputs_of(&self, replica: usize) -> impl Iterator<Item = Value> {
        self.inputs().map(move |values| values[replica % values.len()])
    }

    /// The device that `alias` stands for in one replica.
    pub fn device(&self, alias: &str, replica: usize) -> Option<String> {
        let Attr::Array(devices) = self.devices.as_ref()?.attr(alias)? else {
            return None;
        };
        devices.get(replica)?.as_str().map(str::to_owned)
    }

    /// The types of the results, given the block of the body.
    pub(crate) fn result_types(&self, ir: &Ir, body: BlockId) -> Vec<Type> {
        ir.yielded(body).iter().flat_map(|&value| vec![ir.ty(value); self.replicas()]).collect()
    }
}

impl InferTypes for Replicate {
    fn infer_types(&self, ir: &Ir) -> tensor::Result<Vec<Type>> {
        Ok(ir.entry(self.body).map_or_else(Vec::new, |body| self.result_types(ir, body)))
    }
}

impl Verify for Replicate {
    fn verify(&self, v: &Verifier<'_>, op: OpId) -> Result<(), String> {
        let n = self.replicas();
        let arguments = v.arguments(check_blocks(v, op)?[0]);
        let most = Self::MAX_REPLICAS;
        check!((2..=most).contains(&self.n), "needs 'n' to be from 2 to {most}");
        for (alias, devices) in self.devices.iter().flat_map(Attrs::iter) {
            let names = Vec::<String>::from_attr(devices);
            check!(
                names.is_some_and(|names| names.len() == n),
                "needs {n} device names for '{alias}'"
            );
        }
        check!(
            self.replicated_inputs.len().is_multiple_of(n),
            "needs its replicated operands in groups of {n}"
        );
        let count = self.inputs().count();
        check!(
            arguments.len() == count,
            "has operands for {count} argument(s), not {}",
            arguments.len()
        );
        for (at, (&argument, values)) in arguments.iter().zip(self.inputs()).enumerate() {
            for given in v.types(values) {
                let taken = v.ty(argument);
                check!(
                    given.unify(taken).is_some(),
                    "cannot pass {given} as argument #{at}, a {taken}"
                );
            }
        }
        check_results(v, op)
    }
}

impl Execute for Replicate {
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        operands: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        let (replicated, packed) = operands.split_at(self.replicated_inputs.len());
        let run = |replica| {
            let own = replicated.iter().skip(replica).step_by(self.replicas());
            interpreter.run_region(op, self.body, own.chain(packed).cloned().collect())
        };
        let replicas: Vec<Vec<Datum>> = (0..self.replicas()).map(run).collect::<Result<_, _>>()?;
        let across = |at: usize| replicas.iter().map(move |results| results[at].clone());
        Ok((0..replicas[0].len()).flat_map(across).collect())
    }
}

/// `([%a, %b] as %x: T, %c as %y: U) {n = 2 : i32} { ... }`
fn parse(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    let mut inputs = Vec::new();
    if p.sees("(") {
        inputs = p.delimited(["(", ")"], |p| {
            let is_packed = !p.sees("[");
            let given = if is_packed {
                vec![p.operand()?]
            } else {
                p.delimited(["[", "]"], Parser::operand)?
            };
            p.expect("as")?;
            let argument = p.located_argument()?;
            Ok((is_packed, p.resolve(&given, &vec![argument.ty; given.len()])?, argument))
        })?;
    }
    let attrs = p.dictionary()?;
    let Some(n) = attrs.get::<i32>("n") else { return p.expected("an attribute 'n' before this") };
    inputs.sort_by_key(|&(is_packed, ..)| is_packed);
    let mut replicated_inputs = vec![];
    let mut packed_inputs = vec![];
    let mut arguments = vec![];
    for (is_packed, values, argument) in inputs {
        if !is_packed && values.len() as i64 != n.into() {
            return p.fail(format!("each list before this needs a value for each of {n} replicas"));
        }
        if is_packed { &mut packed_inputs } else { &mut replicated_inputs }.extend(values);
        arguments.push(argument);
    }

    let body = p.region(arguments)?;
    let ir = p.ir();
    let block = ir.entry(body).unwrap_or_else(|| {
        let block = ir.new_block();
        ir.append_block(body, block);
        block
    });
    if !ir.last_op(block).is_some_and(|last| ir.is::<Return>(last)) {
        ir.build(At::End(block), &state.location, Return { results: Vec::new() }, &[]);
    }
    let replicate = Replicate { replicated_inputs, packed_inputs, n, devices: None, body };
    let types = replicate.result_types(ir, block);
    *state = OpState::of(replicate).located(&state.location).returning(&types);
    state.attrs.set_all(&attrs);
    Ok(())
}

fn print(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let ir = p.ir();
    let replicate: Replicate = ir.get(op)?;
    let body = ir.only_block(op)?;
    let inputs: Vec<(&[Value], &Value)> = replicate.inputs().zip(ir.arguments(body)).collect();
    // The form has no place for the types of operands or results.
    let is_implied = |(values, argument): &(&[Value], &Value)| {
        values.iter().all(|&value| ir.ty(value) == ir.ty(**argument))
    };
    let types = replicate.result_types(ir, body);
    (inputs.iter().all(is_implied) && types == ir.types(ir.results(op))).then_some(())?;
    if !inputs.is_empty() {
        p.text('(').separated(inputs, |p, (values, &argument)| {
            match values {
                &[packed] => p.value(packed),
                _ => p.text('[').values(values).text(']'),
            };
            p.text(" as ").argument(argument)
        });
        p.text(')');
    }
    p.attrs(op, &[SEGMENT_SIZES]).space().body(replicate.body);
    Some(())
}
