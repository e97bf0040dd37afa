//! A program as loop nests over buffers.

mod expr;
mod kernel;
pub(crate) mod layout;
mod text;

use tensorkiln_ir::tensor::{DType, Tensor};

use crate::Status;
pub(crate) use expr::{Expr, Jump, Node, Operation, Place, Rebuilder};
pub(crate) use kernel::Kernel;

/// The position of a buffer in its program's list.
pub(crate) type BufferId = usize;

/// Planning changes what a program's statements run, from kernels to calls.
pub(crate) struct Program<Work> {
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) body: Vec<Statement<Work>>,
}

#[derive(Clone)]
pub(crate) struct Buffer {
    pub(crate) dtype: DType,
    pub(crate) length: usize,
    pub(crate) storage: Storage,
}

#[derive(Clone)]
pub(crate) enum Storage {
    Input(usize),
    Output(usize),
    /// A variable, with its first value.
    State(Tensor),
    Workspace,
    Weights(Tensor),
}

#[derive(Clone)]
pub(crate) enum Statement<Work> {
    Run(Work),
    /// Makes the call fail with `status` if the boolean in `flag` is true.
    Check {
        flag: BufferId,
        status: Status,
    },
    /// Runs `test`, and then `body` unless the boolean in `flag` is false, over and over.
    Loop {
        test: Vec<Self>,
        flag: BufferId,
        body: Vec<Self>,
    },
    /// Runs the arm at the position in `index`, an `i32`, or else the last.
    Branch {
        index: BufferId,
        arms: Vec<Vec<Self>>,
    },
}

/// One use of a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub(crate) buffer: BufferId,
    pub(crate) writes: bool,
}

pub(crate) trait Accesses {
    fn accesses(&self) -> Vec<Access>;
}

impl Buffer {
    pub(crate) fn weights(tensor: Tensor) -> Self {
        Self { dtype: tensor.dtype(), length: tensor.len(), storage: Storage::Weights(tensor) }
    }

    /// Elements of four bits are stored in pairs.
    pub(crate) fn bytes(&self) -> usize {
        if self.dtype == DType::I4 {
            self.length.div_ceil(2)
        } else {
            self.length * self.dtype.size()
        }
    }

    pub(crate) fn is_workspace(&self) -> bool {
        matches!(self.storage, Storage::Workspace)
    }

    pub(crate) fn is_weights(&self) -> bool {
        matches!(self.storage, Storage::Weights(_))
    }
}

impl<Work> Statement<Work> {
    /// The buffer whose one element it reads itself.
    pub(crate) fn condition(&self) -> Option<BufferId> {
        match *self {
            Self::Run(_) => None,
            Self::Check { flag, .. } | Self::Loop { flag, .. } => Some(flag),
            Self::Branch { index, .. } => Some(index),
        }
    }

    pub(crate) fn lists(&self) -> Vec<&Vec<Self>> {
        match self {
            Self::Loop { test, body, .. } => vec![test, body],
            Self::Branch { arms, .. } => arms.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub(crate) fn lists_mut(&mut self) -> Vec<&mut Vec<Self>> {
        match self {
            Self::Loop { test, body, .. } => vec![test, body],
            Self::Branch { arms, .. } => arms.iter_mut().collect(),
            _ => Vec::new(),
        }
    }

    /// The work of `statements` at any depth, in their order.
    pub(crate) fn all_work(statements: &[Self]) -> Vec<&Work> {
        let mut all = Vec::new();
        for statement in statements {
            if let Self::Run(work) = statement {
                all.push(work);
            }
            all.extend(statement.lists().into_iter().flat_map(|list| Self::all_work(list)));
        }
        all
    }

    /// Replaces each longest run of work in `statements`, at any depth.
    pub(crate) fn map_runs<New>(
        statements: Vec<Self>,
        replace: &mut impl FnMut(Vec<Work>) -> Vec<New>,
    ) -> Vec<Statement<New>> {
        let mut mapped = Vec::new();
        let mut run = Vec::new();
        for statement in statements {
            if !matches!(statement, Self::Run(_)) {
                mapped.extend(replace(std::mem::take(&mut run)).into_iter().map(Statement::Run));
            }
            let mut inner = |list| Self::map_runs(list, replace);
            match statement {
                Self::Run(work) => run.push(work),
                Self::Check { flag, status } => mapped.push(Statement::Check { flag, status }),
                Self::Loop { test, flag, body } => {
                    mapped.push(Statement::Loop { test: inner(test), flag, body: inner(body) });
                }
                Self::Branch { index, arms } => {
                    mapped.push(Statement::Branch {
                        index,
                        arms: arms.into_iter().map(inner).collect(),
                    });
                }
            }
        }
        mapped.extend(replace(run).into_iter().map(Statement::Run));
        mapped
    }
}

impl<Work: Accesses> Accesses for Statement<Work> {
    fn accesses(&self) -> Vec<Access> {
        if let Self::Run(work) = self {
            return work.accesses();
        }
        let own = self.condition().map(|buffer| Access { buffer, writes: false });
        self.lists().into_iter().flatten().flat_map(Self::accesses).chain(own).collect()
    }
}

impl<Work: Accesses> Program<Work> {
    /// How often each buffer is accessed.
    pub(crate) fn access_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.buffers.len()];
        self.body
            .iter()
            .flat_map(Statement::accesses)
            .for_each(|access| counts[access.buffer] += 1);
        counts
    }
}
