//! One op on seeded operands, computed and traced by its integer kernel.

use std::collections::HashMap;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use tensorkiln_ir::tensor::primitive::Primitive;
use tensorkiln_ir::tensor::{Binary, DType, Recipe, Tensor, Term};
use tensorkiln_ir::{Ir, OpId};

use crate::program::parse;

/// A quantized tensor type, such as `quantized("2x3", "i8", "0.5:3")`.
pub(crate) fn quantized(shape: &str, storage: &str, mapping: &str) -> String {
    format!("tensor<{shape}x!quant.uniform<{storage}:f32, {mapping}>>")
}

/// The same with a scale for each position of `axis`.
pub(crate) fn per_axis(shape: &str, storage: &str, axis: usize, scales: &str) -> String {
    format!("tensor<{shape}x!quant.uniform<{storage}:f32:{axis}, {{{scales}}}>>")
}

#[derive(Clone)]
struct Operand {
    ty: String,
    is_traced: bool,
    /// They repeat to fill it. Without any it is random.
    values: Vec<i64>,
}

#[derive(Clone)]
pub(crate) struct Call {
    name: String,
    attrs: String,
    operands: Vec<Operand>,
}

/// The steps of a traced result.
pub(crate) struct Trace {
    pub(crate) steps: Vec<(Primitive, Vec<Term>)>,
    pub(crate) result: Tensor,
}

impl Call {
    pub(crate) fn of(name: &str, attrs: &str) -> Self {
        Self { name: name.into(), attrs: attrs.into(), operands: Vec::new() }
    }

    fn with(mut self, ty: &str, is_traced: bool, values: Vec<i64>) -> Self {
        self.operands.push(Operand { ty: ty.into(), is_traced, values });
        self
    }

    pub(crate) fn input(self, ty: &str) -> Self {
        self.with(ty, true, Vec::new())
    }

    pub(crate) fn input_of(self, ty: &str, values: impl IntoIterator<Item = i64>) -> Self {
        self.with(ty, true, Vec::from_iter(values))
    }

    pub(crate) fn weights(self, ty: &str) -> Self {
        self.with(ty, false, Vec::new())
    }

    pub(crate) fn constant(self, ty: &str, values: &[i64]) -> Self {
        self.with(ty, false, values.to_vec())
    }

    pub(crate) fn ints(self, values: &[i64]) -> Self {
        self.constant(&format!("tensor<{}xi32>", values.len()), values)
    }

    pub(crate) fn none(self) -> Self {
        self.weights("none")
    }

    fn program(&self, result: &str) -> (Ir, OpId) {
        let list = |item: &dyn Fn(usize, &str) -> String| {
            let items = self.operands.iter().enumerate().map(|(at, each)| item(at, &each.ty));
            Vec::from_iter(items).join(", ")
        };
        let arguments = list(&|at, ty| format!("%a{at}: {ty}"));
        let values = list(&|at, _| format!("%a{at}"));
        let types = list(&|_, ty| ty.into());
        let Self { name, attrs, .. } = self;
        let ir = parse(&format!(
            "func.func @main({arguments}) -> {result} {{
                %0 = \"tfl.{name}\"({values}) {{{attrs}}} : ({types}) -> {result}
                return %0 : {result}
            }}"
        ));
        let op = ir.walk(ir.root()).into_iter().find(|&op| ir.def(op).short_name() == name);
        (ir, op.unwrap())
    }

    /// The known operands, and those with inputs in place of the traced ones.
    fn terms(&self, ir: &Ir, op: OpId) -> [Vec<Option<Term>>; 2] {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
        let mut both = [Vec::new(), Vec::new()];
        for (at, (operand, &value)) in self.operands.iter().zip(ir.operands(op)).enumerate() {
            let known = ir.ty(value).stored().term().ok().map(|ty| {
                let sizes = ty.shape().sizes().unwrap();
                let element = |at: usize| match (&operand.values[..], ty.dtype()) {
                    ([], DType::F32) => f64::from(random.next_u32() % 4001) / 777.0 - 2.0,
                    ([], dtype) => {
                        let (low, high) = dtype.integer_range().unwrap();
                        let low = low.max(-40_000);
                        (low + i128::from(random.next_u32()) % (high.min(40_000) - low + 1)) as f64
                    }
                    (values, _) => values[at % values.len()] as f64,
                };
                let values = (0..sizes.iter().product()).map(element).collect();
                Term::from(Tensor::from_values(ty.dtype(), &sizes, values).unwrap())
            });
            both[1].push(known.clone().map(|known| match operand.is_traced {
                true => Term::input(at, known.dtype(), known.shape().clone(), None),
                false => known,
            }));
            both[0].push(known);
        }
        both
    }

    pub(crate) fn has_kernel(&self, result: &str) -> bool {
        let (ir, op) = self.program(result);
        ir.run_kernel(op, &self.terms(&ir, op)[0]).is_some()
    }

    /// Traces the kernel and replays its steps, unless one of them fails.
    pub(crate) fn replayed(&self, result: &str) -> Option<Trace> {
        let (ir, op) = self.program(result);
        let [known, traced] = self.terms(&ir, op);
        let term = ir.run_kernel(op, &traced).expect(&self.name).unwrap().remove(0);
        let mut values = HashMap::new();
        let mut steps = Vec::new();
        let schedule = term.schedule(|_| false).unwrap();
        for (term, recipe) in &schedule {
            let value = match recipe {
                Recipe::Input(at) => known[*at].clone().unwrap(),
                Recipe::Step(primitive, operands) if term.tensor().is_err() => {
                    steps.push((primitive.clone(), operands.clone()));
                    let operands = operands.iter().map(|each| Term::clone(&values[&each.id()]));
                    primitive.apply(&Vec::from_iter(operands)).ok()?.computed()
                }
                _ => term.clone(),
            };
            values.insert(term.id(), value);
        }
        Some(Trace { steps, result: values[&term.id()].tensor().unwrap().clone() })
    }

    /// The trace, which must give the bits that the kernel computes from known operands.
    pub(crate) fn traced(&self, result: &str) -> Trace {
        let trace = self.replayed(result).expect(&self.name);
        let (ir, op) = self.program(result);
        let computed = ir.run_kernel(op, &self.terms(&ir, op)[0]).unwrap().unwrap().remove(0);
        assert!(computed.tensor() == Ok(&trace.result), "{ir}");
        assert!(trace.result.computed().uniform().is_none(), "all results are equal in {ir}");
        trace
    }

    /// Like [`traced`](Self::traced), for a trace that must have no floats.
    pub(crate) fn in_integers(&self, result: &str) -> Trace {
        let trace = self.traced(result);
        assert!(!trace.has_floats(), "{} takes floats to give {result}", self.name);
        trace
    }
}

impl Trace {
    pub(crate) fn has_floats(&self) -> bool {
        self.steps.iter().flat_map(|(_, operands)| operands).any(|term| term.dtype().is_float())
    }

    /// The types of the only product's traced operands, before their conversion and zero point.
    pub(crate) fn factors(&self) -> Vec<DType> {
        let products = Vec::from_iter(self.steps.iter().filter(|(primitive, _)| {
            matches!(primitive, Primitive::Convolution(_) | Primitive::Contraction(_))
        }));
        let [(_, operands)] = products[..] else { panic!("{}", self.names()) };
        let before = |term: &Term, is_step: fn(&Primitive) -> bool| match term.recipe() {
            Some(Recipe::Step(primitive, operands)) if is_step(&primitive) => operands[0].clone(),
            _ => term.clone(),
        };
        let stored = |term: &Term| {
            let widened = before(term, |step| *step == Primitive::Binary(Binary::Sub));
            before(&widened, |step| matches!(step, Primitive::Convert(_))).dtype()
        };
        operands.iter().filter(|term| term.tensor().is_err()).map(stored).collect()
    }

    /// The primitives in order, with functions in place of `Binary`.
    pub(crate) fn names(&self) -> String {
        let name = |(primitive, _): &(Primitive, _)| match primitive {
            Primitive::Binary(function) => format!("{function:?}"),
            other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
        };
        Vec::from_iter(self.steps.iter().map(name)).join(" ")
    }
}
