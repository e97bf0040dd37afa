//! Writes a program in MLIR's own dialects: a function per kernel, and one that calls them in turn.
//! No weight and no name of the user's is part of that text.

mod arithmetic;
mod code;
mod elements;
mod loops;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use tensorkiln_ir::tensor::{DType, Tensor};

use crate::Result;
use crate::expr::BufferId;
use crate::kernel::{Buffer, Kernel, Program, Statement, Storage};
use crate::machine::Vectors;
use crate::memory::{ALIGNMENT, Lifetimes};
use crate::schedule::schedule;
use code::{Code, Name, memref};
use elements::{Writer, buffer_type};
use loops::Loops;

/// Takes the inputs, the outputs, the workspace, the weights and the number of the thread.
pub(crate) const MAIN: &str = "tensorkiln.main";
/// Takes the workspace, and returns once all threads have called it.
pub(crate) const BARRIER: &str = "tensorkiln.barrier";

pub(crate) struct Source {
    pub(crate) text: String,
    pub(crate) inputs: usize,
    /// The number of inputs and outputs together.
    pub(crate) parameters: usize,
    pub(crate) workspace_size: usize,
    /// Each with its offset.
    weights: Vec<(usize, Tensor)>,
    pub(crate) weights_size: usize,
}

impl Source {
    pub(crate) fn weight_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.weights_size];
        for (offset, tensor) in &self.weights {
            bytes[*offset..][..tensor.byte_len()].copy_from_slice(&tensor.to_bytes());
        }
        bytes
    }
}

struct Call {
    function: usize,
    arguments: Vec<(BufferId, DType)>,
}

struct Kernels {
    buffers: Vec<Buffer>,
    vectors: Vectors,
    threads: usize,
    /// Each from its parameters on. Equal layers share one.
    functions: IndexSet<String>,
    lifetimes: Lifetimes,
}

pub(crate) fn module(
    Program { inputs, buffers, body }: Program,
    vectors: Vectors,
    threads: usize,
) -> Result<Source> {
    let (functions, lifetimes) = Default::default();
    let mut kernels = Kernels { buffers, vectors, threads, functions, lifetimes };
    let body = kernels.statements(&body)?;
    let Kernels { buffers, functions, lifetimes, .. } = kernels;
    let in_workspace = |id: BufferId| {
        matches!(buffers[id].storage, Storage::Workspace)
            .then(|| buffers[id].length * buffers[id].dtype.size())
    };
    let (offsets, workspace_size) = lifetimes.plan(in_workspace);

    let mut weights = Vec::new();
    let mut weights_size = 0;
    let mut offsets = offsets;
    for (id, buffer) in buffers.iter().enumerate().filter(|(id, _)| lifetimes.is_used(*id)) {
        if let Storage::Weights(tensor) = &buffer.storage {
            offsets.insert(id, weights_size);
            weights.push((weights_size, tensor.clone()));
            weights_size += tensor.byte_len().next_multiple_of(ALIGNMENT);
        }
    }
    let [workspace, stored] = [workspace_size, weights_size].map(|size| memref(DType::U8, size));
    let parameters: Vec<_> =
        buffers.iter().take_while(|buffer| matches!(buffer.storage, Storage::Parameter)).collect();
    let listed: String = parameters
        .iter()
        .enumerate()
        .map(|(at, buffer)| format!("%p{at}: {}, ", memref(buffer.dtype, buffer.length)))
        .collect();

    let mut main = Main {
        code: Code::default(),
        buffers: &buffers,
        offsets,
        threads,
        workspace: &workspace,
        weights: &stored,
    };
    for (number, function) in functions.iter().enumerate() {
        main.code.line(format_args!("func.func private @tensorkiln.kernel{number}{function}"));
    }
    main.code.line(format_args!("func.func private @{BARRIER}({workspace})"));
    main.code.open(format_args!(
        "func.func @{MAIN}({listed}%workspace: {workspace}, %weights: {stored}, %thread: index)"
    ));
    main.statements(&body);
    main.code.line("return");
    main.code.close();
    Ok(Source {
        text: main.code.text,
        inputs,
        parameters: parameters.len(),
        workspace_size,
        weights,
        weights_size,
    })
}

impl Kernels {
    fn statements(&mut self, statements: &[Statement<Kernel>]) -> Result<Vec<Statement<Call>>> {
        let mut calls = Vec::new();
        for statement in statements {
            let call = match statement {
                Statement::Run(kernel) => {
                    self.call(kernel, &mut calls)?;
                    continue;
                }
                &Statement::Loop { ref test, flag, ref body } => {
                    let start = self.lifetimes.now();
                    let test = self.statements(test)?;
                    self.lifetimes.step([flag]);
                    let body = self.statements(body)?;
                    self.lifetimes.repeat_from(start);
                    Statement::Loop { test, flag, body }
                }
                &Statement::Branch { index, ref arms } => {
                    self.lifetimes.step([index]);
                    Statement::Branch {
                        index,
                        arms: arms.iter().map(|arm| self.statements(arm)).collect::<Result<_>>()?,
                    }
                }
            };
            calls.push(call);
        }
        Ok(calls)
    }

    /// Appends the calls that do the work of `kernel`.
    fn call(&mut self, kernel: &Kernel, calls: &mut Vec<Statement<Call>>) -> Result<()> {
        let nests = schedule(kernel, self.vectors, &mut self.buffers);
        if nests.is_empty() {
            return Ok(());
        }
        nests.iter().flat_map(|nest| &nest.packing).try_for_each(|copy| self.call(copy, calls))?;
        let mut writer =
            Writer { code: Code::default(), buffers: &self.buffers, parameters: IndexSet::new() };
        writer.code.open("");
        nests
            .iter()
            .try_for_each(|nest| Loops { writer: &mut writer, nest }.write(self.threads))?;
        writer.code.line("return");
        writer.code.close();

        let arguments = Vec::from_iter(writer.parameters);
        let parameter = |(at, &(id, dtype)): (usize, &(BufferId, DType))| {
            format!("%b{at}: {} {{llvm.noalias}}, ", buffer_type(&self.buffers[id], dtype))
        };
        let listed: String = arguments.iter().enumerate().map(parameter).collect();
        let function = format!("({listed}%thread: index){}", writer.code.text);
        self.lifetimes.step(arguments.iter().map(|&(id, _)| id));
        calls.push(Statement::Run(Call {
            function: self.functions.insert_full(function).0,
            arguments,
        }));
        Ok(())
    }
}

struct Main<'a> {
    code: Code,
    buffers: &'a [Buffer],
    offsets: FxHashMap<BufferId, usize>,
    threads: usize,
    /// The types of those two.
    workspace: &'a str,
    weights: &'a str,
}

impl Main<'_> {
    fn buffer(&mut self, id: BufferId, dtype: DType) -> (Name, String) {
        let ty = buffer_type(&self.buffers[id], dtype);
        let (name, whole) = match self.buffers[id].storage {
            Storage::Parameter => return (format!("%p{id}"), ty),
            Storage::Workspace => ("%workspace", self.workspace),
            Storage::Weights(_) => ("%weights", self.weights),
        };
        let offset = self.code.index(self.offsets[&id]);
        (self.code.value(format!("memref.view {name}[{offset}][] : {whole} to {ty}")), ty)
    }

    fn barrier(&mut self) {
        if self.threads > 1 {
            self.code.line(format_args!(
                "func.call @{BARRIER}(%workspace) : ({}) -> ()",
                self.workspace
            ));
        }
    }

    /// The one element of a buffer. All threads have read it before any goes on and reuses its bytes.
    fn read(&mut self, id: BufferId) -> Name {
        let (buffer, ty) = self.buffer(id, self.buffers[id].dtype);
        let zero = self.code.index(0);
        let element = self.code.unshared(&format!("memref.load {buffer}[{zero}] : {ty}"));
        self.barrier();
        element
    }

    fn statements(&mut self, statements: &[Statement<Call>]) {
        for statement in statements {
            match statement {
                Statement::Run(Call { function, arguments }) => {
                    let (names, types): (Vec<_>, Vec<_>) =
                        arguments.iter().map(|&(id, dtype)| self.buffer(id, dtype)).unzip();
                    let names = names.join(", ");
                    let types = types.join(", ");
                    self.code.line(format_args!("func.call @tensorkiln.kernel{function}({names}, %thread) : ({types}, index) -> ()"));
                    self.barrier();
                }
                Statement::Loop { test, flag, body } => {
                    self.code.open("scf.while : () -> ()");
                    self.statements(test);
                    let flag = self.read(*flag);
                    let holds = self.code.value(format!("arith.trunci {flag} : i8 to i1"));
                    self.code.line(format_args!("scf.condition({holds})"));
                    self.code.close();
                    self.region("do", body);
                }
                Statement::Branch { index, arms } => {
                    let index = self.read(*index);
                    let index = self.code.value(format!("arith.index_cast {index} : i32 to index"));
                    self.code.line(format_args!("scf.index_switch {index}"));
                    for (at, arm) in arms.iter().enumerate() {
                        self.region(
                            &if at + 1 == arms.len() {
                                "default".to_owned()
                            } else {
                                format!("case {at}")
                            },
                            arm,
                        );
                    }
                }
            }
        }
    }

    fn region(&mut self, head: &str, statements: &[Statement<Call>]) {
        self.code.open(head);
        self.statements(statements);
        self.code.line("scf.yield");
        self.code.close();
    }
}
