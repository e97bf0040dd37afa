//! The custom forms of the dataflow ops. Each ends in one type from which all its types follow,
//! or else in a signature. Control operands never have their type written.

use tensorkiln_ir::tensor::DType;
use tensorkiln_ir::text::{Operand, ParseResult, Parser, Printer, Quoted, Syntax};
use tensorkiln_ir::{OpId, OpState, Type};

use crate::types::{control, split_controls, token};
use crate::{Enter, NextIterationSink, SwitchN};

pub(crate) const PARALLEL_ITERATIONS: i64 = 10;
/// Bounds what a short text can make the parser allocate.
const MAX_SWITCH_OUTPUTS: i64 = 1 << 16;

/// The types of an op's data operands and of its results.
type Types = (Vec<Type>, Vec<Type>);

fn parse_types<'a>(
    p: &mut Parser<'a>,
    state: &mut OpState,
    operands: &[Operand<'a>],
    implied: impl FnOnce(Type) -> Types,
) -> ParseResult<()> {
    p.expect(":")?;
    let (mut inputs, results) = if p.sees("(") { p.signature()? } else { implied(p.ty()?) };
    inputs.resize(inputs.len().max(operands.len()), control());
    state.operands = p.resolve(operands, &inputs)?;
    state.result_types = results;
    p.optional_attrs(&mut state.attrs)
}

fn print_types(
    p: &mut Printer<'_>,
    op: OpId,
    spelled_out: &[&str],
    implied: impl Fn(Type) -> Types,
) -> Option<()> {
    let ir = p.ir();
    let actual = (ir.types(split_controls(ir, ir.operands(op)).0), ir.types(ir.results(op)));
    let main = *actual.1.first().or(actual.0.last())?;
    p.space().text(": ");
    if implied(main) == actual { p.text(main) } else { p.signature(op) }.attrs(op, spelled_out);
    Some(())
}

/// The form `%operand, ... : type {attrs}`.
macro_rules! operands_and_type {
    ($implied:expr) => {
        Syntax::Custom {
            parse: |p, state| {
                let operands = p.operands()?;
                parse_types(p, state, &operands, $implied)
            },
            print: |p, op| {
                let operands = p.ir().operands(op);
                print_types(p.space().values(operands), op, &[], $implied)
            },
        }
    };
}

fn forwarding(ty: Type) -> Types {
    (vec![ty], vec![ty, control()])
}

pub(crate) const FORWARD: Syntax = operands_and_type!(forwarding);
pub(crate) const SOURCE: Syntax = operands_and_type!(|ty| (vec![], vec![ty, token(), control()]));
pub(crate) const SWITCH: Syntax =
    operands_and_type!(|ty| (vec![ty, Type::scalar(DType::Bool)], vec![ty, ty, control()]));
pub(crate) const MERGE: Syntax =
    operands_and_type!(|ty| (vec![ty, ty], vec![ty, Type::scalar(DType::I32), control()]));

fn switching(outputs: i64) -> impl Fn(Type) -> Types {
    move |ty| {
        (vec![ty, Type::scalar(DType::I32)], [vec![ty; outputs as usize], vec![control()]].concat())
    }
}

/// `%data, %index of 3 (%control) : type`
pub(crate) const SWITCH_N: Syntax = Syntax::Custom {
    parse: |p, state| {
        let mut operands = p.operands()?;
        p.expect("of")?;
        let outputs = p.integer()?;
        if !(1..=MAX_SWITCH_OUTPUTS).contains(&outputs) {
            return p.fail(format!("a switch has 1 to {MAX_SWITCH_OUTPUTS} outputs"));
        }
        state.attrs.set("num_outs", outputs);
        if p.sees("(") {
            operands.extend(p.delimited(["(", ")"], Parser::operand)?);
        }
        parse_types(p, state, &operands, switching(outputs))
    },
    print: |p, op| {
        let SwitchN { data, index, controls, num_outs } = p.ir().get(op)?;
        (1..=MAX_SWITCH_OUTPUTS).contains(&num_outs).then_some(())?;
        p.space().values(&[data, index]).text(" of ").text(num_outs);
        if !controls.is_empty() {
            p.text(" (").values(&controls).text(')');
        }
        print_types(p, op, &["num_outs"], switching(num_outs))
    },
};

/// `%data frame "name" parallel_iterations 5 constant : type`
pub(crate) const ENTER: Syntax = Syntax::Custom {
    parse: |p, state| {
        let operands = p.operands()?;
        p.expect("frame")?;
        state.attrs.set("frame_name", p.string()?);
        let parallel =
            if p.eat("parallel_iterations") { p.integer()? } else { PARALLEL_ITERATIONS };
        state.attrs.set("parallel_iterations", parallel);
        state.attrs.set("is_constant", p.eat("constant"));
        parse_types(p, state, &operands, forwarding)
    },
    print: |p, op| {
        const SPELLED_OUT: [&str; 3] = ["frame_name", "parallel_iterations", "is_constant"];
        let ir = p.ir();
        // Reading this form sets all three, and an absent attribute must stay absent.
        let enter: Enter =
            ir.get(op).filter(|_| SPELLED_OUT.iter().all(|name| ir.attrs(op).contains(name)))?;
        p.space().values(ir.operands(op)).text(" frame ").text(Quoted(&enter.frame_name));
        if enter.parallel_iterations != PARALLEL_ITERATIONS {
            p.text(" parallel_iterations ").text(enter.parallel_iterations);
        }
        print_types(
            p.text(if enter.is_constant { " constant" } else { "" }),
            op,
            &SPELLED_OUT,
            forwarding,
        )
    },
};

fn sinking(ty: Type) -> Types {
    (vec![token(), ty], vec![])
}

/// `[%token] %value : type`
pub(crate) const SINK: Syntax = Syntax::Custom {
    parse: |p, state| {
        let operands = [p.delimited(["[", "]"], Parser::operand)?, p.operands()?].concat();
        parse_types(p, state, &operands, sinking)
    },
    print: |p, op| {
        let sink = p.ir().get::<NextIterationSink>(op)?;
        let operands = p.ir().operands(op);
        print_types(
            p.text('[').value(sink.token).text("] ").values(&operands[1..]),
            op,
            &[],
            sinking,
        )
    },
};

/// `%control, ... {attrs}`
pub(crate) const TRIGGER: Syntax = Syntax::Custom {
    parse: |p, state| {
        let controls = p.operands()?;
        state.operands = p.resolve(&controls, &vec![control(); controls.len()])?;
        state.result_types.push(control());
        p.optional_attrs(&mut state.attrs)
    },
    print: |p, op| {
        let controls = p.ir().operands(op);
        p.space().values(controls).attrs(op, &[]);
        Some(())
    },
};
