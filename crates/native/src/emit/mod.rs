//! Builds a plan in MLIR's own dialects: a function per loop nest, and one that calls them in turn.
//! No weight and no name of the user's is part of that module.

mod approximations;
mod arithmetic;
mod builder;
mod control;
mod elements;
mod functions;
mod loops;
pub(crate) mod microkernels;
mod pointer;
mod prefetch;
mod reductions;
mod steps;
mod value;

use std::cell::{Cell, RefCell};

use indexmap::IndexSet;
use melior::Context;
use melior::ir::{Location, Module};
use tensorkiln_ir::tensor::DType;

use crate::plan::{Nest, Plan, Step};
use crate::program::{Operation, Statement};
use crate::{Error, Machine, Result};
use builder::Builder;
use elements::Elements;
use functions::Signature;
use loops::Loops;
use pointer::Pointer;
use value::Value;

/// Takes a frame and a word that it ignores.
pub(crate) const MAIN: &str = "tensorkiln.main";
/// Takes a frame and a task. It calls the task with the frame and the number of each thread, and waits for all.
pub(crate) const SHARE: &str = "tensorkiln.share";
/// What the names of the loop nests start with.
pub(crate) const KERNEL: &str = "tensorkiln.kernel";

/// The words of a frame, which holds all that a call works on.
#[derive(Clone, Copy)]
pub(crate) enum Slot {
    Inputs,
    Outputs,
    Workspace,
    State,
    Weights,
    Pool,
    /// At least 1.
    Threads,
    /// Starts as 0, and gets the first failure.
    Status,
}

impl Slot {
    pub(crate) const COUNT: usize = Self::Status as usize + 1;
}

pub(crate) fn module<'c>(
    context: &'c Context,
    plan: &Plan,
    machine: &Machine,
) -> Result<Module<'c>> {
    let module = Module::new(Location::unknown(context));
    let builder = Builder::new(context, module.body(), machine.word());

    let writer = Writer {
        builder: &builder,
        plan,
        machine,
        kernels: RefCell::default(),
        tasks: Cell::new(0),
        missing: Cell::new(None),
    };
    builder.declare_dispatcher(SHARE);
    builder.function(Signature { name: MAIN, constant: &[false] }, |frame, _| {
        writer.statements(&plan.program.body, frame[0]);
    });
    match writer.missing.get() {
        Some((operation, dtype)) => Err(Error::during("writing code")(format!(
            "{operation:?} of {dtype} has no instruction"
        ))),
        None => Ok(module),
    }
}

struct Writer<'a, 'c> {
    builder: &'c Builder<'c>,
    plan: &'a Plan,
    machine: &'a Machine,
    /// The text of each nest that has a function. Equal layers share one.
    kernels: RefCell<IndexSet<String>>,
    tasks: Cell<usize>,
    missing: Cell<Option<(Operation, DType)>>,
}

impl<'c> Writer<'_, 'c> {
    fn statements(&self, statements: &[Statement<Step>], frame: Pointer<'c>) {
        let b = self.builder;
        let status = frame.offset(Slot::Status as usize * b.word.size());
        let read =
            |buffer: usize| self.buffer(buffer, frame).load_afresh(DType::U8).to(DType::Bool);
        for statement in statements {
            match statement {
                Statement::Run(step) if step.is_shared => self.share(step, frame),
                Statement::Run(step) => self.step(step, frame, [b.index(0), b.index(1)]),
                &Statement::Check { flag, status: failure } => {
                    let is_first = status.load_afresh(b.word).equals(0);
                    b.when(read(flag) & is_first, || status.store(b.index(failure as i64)));
                }
                Statement::Loop { test, flag, body } => {
                    let goes_on = || {
                        self.statements(test, frame);
                        // After a failure the condition may never turn false.
                        read(*flag) & status.load_afresh(b.word).equals(0)
                    };
                    b.repeat_while(goes_on, || self.statements(body, frame));
                }
                Statement::Branch { index, arms } => {
                    let index = self.buffer(*index, frame).load_afresh(DType::I32);
                    b.switch(index, arms.len(), |at| self.statements(&arms[at], frame));
                }
            }
        }
    }

    /// Makes `step` a task, of which each thread runs its part.
    fn share(&self, step: &Step, frame: Pointer<'c>) {
        let b = self.builder;
        let name = format!("tensorkiln.task{}", self.tasks.replace(self.tasks.get() + 1));
        b.function(Signature { name: &name, constant: &[false] }, |frame, thread| {
            let threads = frame[0].offset(Slot::Threads as usize * b.word.size()).load(b.word, 1);
            self.step(step, frame[0], [thread, threads]);
        });
        b.dispatch(SHARE, frame, &name);
    }

    /// Calls the function of `nest` on so many positions along its ranged axis.
    fn call(&self, nest: &Nest, pointers: &[Pointer<'c>], count: Value<'c>) {
        let builder = self.builder;
        let (number, is_new) = self.kernels.borrow_mut().insert_full(nest.to_string());
        let name = format!("{KERNEL}{number}");
        if is_new {
            builder.function(
                Signature { name: &name, constant: &nest.constant },
                |parameters, count| {
                    let isa = microkernels::of(self.machine);
                    let elements = Elements {
                        builder,
                        isa,
                        parameters,
                        column: nest.kernel.column(),
                        missing: Cell::new(None),
                    };
                    Loops { elements: &elements, nest, count }.write();
                    self.missing.set(self.missing.get().or(elements.missing.get()));
                },
            );
        }
        builder.call(&name, pointers, count);
    }
}
