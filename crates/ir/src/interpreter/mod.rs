//! Runs a program on tensors, through the ops' own definitions or their dialect's kernels.

mod control;
mod dispatch;
mod liveness;
mod state;

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use liveness::{feeds_one_formula, last_uses};

use crate::dialects::func;
use crate::tensor::{self, Tensor};
use crate::{BlockId, Diagnostic, Ir, OpId, RegionId, Symbol, SymbolTable, Type, Value};

/// Keeps endless recursion in a program from overflowing the stack.
const MAX_CALL_DEPTH: usize = 200;

/// What a value holds while a program runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Datum {
    /// A tensor.
    Tensor(Tensor),
    /// Several values as one.
    Tuple(Vec<Datum>),
    /// The name of a variable or a table.
    Handle(Arc<str>),
    /// No data: a control dependency, or an operand that is left out.
    Nothing,
}

impl Datum {
    /// The tensor that this is.
    pub fn tensor(&self) -> tensor::Result<&Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            _ => Err(tensor::Error::Invalid("a tensor is needed here".into())),
        }
    }
}

/// How to run an op that [`Semantics`](crate::Semantics) cannot describe, such as one with side
/// effects.
pub trait Execute {
    /// Runs `op` on its operands, and gives its results.
    fn execute(
        &self,
        interpreter: &mut Interpreter<'_>,
        op: OpId,
        operands: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic>;
}

/// Runs the functions of a verified program.
pub struct Interpreter<'a> {
    ir: &'a Ir,
    symbols: SymbolTable,
    /// The values of the innermost running function.
    frame: FxHashMap<Value, Datum>,
    depth: usize,
    /// What each variable and table holds. It lasts from one call to the next.
    resources: FxHashMap<Arc<str>, Vec<Tensor>>,
    /// What `Streaming` ops have left in each `Lasting` value.
    streams: FxHashMap<Value, Datum>,
    counters: FxHashMap<OpId, u64>,
    called_once: FxHashSet<Symbol>,
    /// The [`last_uses`] of each block that has run.
    dying: FxHashMap<BlockId, Rc<FxHashMap<OpId, Vec<Value>>>>,
    observer: Option<Observer<'a>>,
    /// How often the bodies of loops have run, and how often they may.
    rounds: u64,
    max_rounds: u64,
}

/// A callback for each tensor that is bound to a value. It may replace the tensor with another of
/// the same type.
pub type Observer<'a> = Box<dyn FnMut(Value, &mut Tensor) + 'a>;

impl<'a> Interpreter<'a> {
    /// An interpreter for the functions of the outermost module.
    pub fn new(ir: &'a Ir) -> Self {
        // glibc keeps twice as much free memory as the largest block that was freed, up to 32 MiB.
        // Otherwise it would give back each layer's buffers, and page-fault them in again for the next.
        drop(std::hint::black_box(Vec::<u8>::with_capacity(31 << 20)));

        Self {
            ir,
            symbols: SymbolTable::of(ir, ir.root()),
            frame: FxHashMap::default(),
            depth: 0,
            dying: FxHashMap::default(),
            resources: FxHashMap::default(),
            streams: FxHashMap::default(),
            counters: FxHashMap::default(),
            called_once: FxHashSet::default(),
            observer: None,
            rounds: 0,
            max_rounds: u64::MAX,
        }
    }

    /// Shows `observer` all that is computed from now on.
    pub fn observe(&mut self, observer: Observer<'a>) {
        self.observer = Some(observer);
    }

    /// Limits the total number of iterations of all loops. Running past it is an error.
    pub fn limit_rounds(&mut self, limit: u64) {
        self.max_rounds = limit;
    }

    /// The total number of loop iterations so far.
    pub fn rounds(&self) -> u64 {
        self.rounds
    }

    /// What the variable of this [name](Ir::resource_name) holds, if it has been written.
    pub fn variable(&self, name: &str) -> Option<&Tensor> {
        self.resources.get(name)?.first()
    }

    /// A number that `op` keeps from one run to the next, such as how many random numbers it has drawn.
    pub fn counter(&mut self, op: OpId) -> &mut u64 {
        self.counters.entry(op).or_default()
    }

    /// The program.
    pub fn ir(&self) -> &'a Ir {
        self.ir
    }

    /// Runs the function called `name`.
    pub fn run(&mut self, name: &str, inputs: &[Tensor]) -> Result<Vec<Tensor>, Diagnostic> {
        let root = self.ir.root();
        let inputs = inputs.iter().cloned().map(Datum::Tensor).collect();
        let outputs = self.call(root, Symbol::new(name), inputs)?;
        let tensors = outputs.iter().map(|output| output.tensor().cloned());
        tensors
            .collect::<Result<_, _>>()
            .map_err(|error| Diagnostic::execution(error).of(self.ir, root))
    }

    /// Runs `callee` on behalf of the op `caller`.
    pub fn call(
        &mut self,
        caller: OpId,
        callee: Symbol,
        arguments: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        let function = self.symbols.lookup(callee).and_then(|op| self.ir.get::<func::Func>(op));
        let Some(function) = function else {
            return Err(self.ir.error(caller, format!("finds no function {callee}")));
        };
        if self.depth == MAX_CALL_DEPTH {
            return Err(Diagnostic::execution(format!("nests more than {MAX_CALL_DEPTH} calls"))
                .of(self.ir, caller));
        }
        let outer = std::mem::take(&mut self.frame);
        self.depth += 1;
        let results = self.run_region(caller, function.body, arguments);
        self.depth -= 1;
        self.frame = outer;
        results
    }

    /// Runs one op outside its block. `values` must bind its operands, and the values that its
    /// regions capture.
    pub fn run_alone(
        &mut self,
        op: OpId,
        values: impl IntoIterator<Item = (Value, Datum)>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        let outer = std::mem::replace(&mut self.frame, values.into_iter().collect());
        let results = self.run_op(op);
        self.frame = outer;
        results
    }

    /// Runs `region` on behalf of the op `owner`, and gives the operands of the terminator that
    /// leaves it.
    pub fn run_region(
        &mut self,
        owner: OpId,
        region: RegionId,
        mut data: Vec<Datum>,
    ) -> Result<Vec<Datum>, Diagnostic> {
        let ir = self.ir;
        let mut block = ir.entry(region).ok_or_else(|| ir.error(owner, "has no body to run"))?;
        loop {
            self.bind(owner, ir.arguments(block), data)?;
            let terminator = self.run_block(block)?;
            data = self.operands(terminator)?;
            match ir.successors(terminator) {
                [] => return Ok(data),
                [next] => block = *next,
                _ => return Err(Diagnostic::unsupported("cannot be run").of(ir, terminator)),
            }
        }
    }

    /// Runs all of `block` but its terminator, which it returns.
    fn run_block(&mut self, block: BlockId) -> Result<OpId, Diagnostic> {
        let ir = self.ir;
        let dying = self.dying.entry(block).or_insert_with(|| last_uses(ir, block).into()).clone();
        for op in ir.ops(block) {
            if ir.next_op(op).is_none() {
                return Ok(op);
            }
            let results = self.run_op(op)?;
            self.bind(op, ir.results(op), results)?;
            for value in dying.get(&op).into_iter().flatten() {
                self.frame.remove(value);
            }
            // Computed now, or each user would compute it over again.
            for &result in
                ir.results(op).iter().filter(|&&result| !feeds_one_formula(ir, op, result))
            {
                if let Some(Datum::Tensor(tensor)) = self.frame.get_mut(&result) {
                    *tensor = tensor.computed();
                }
            }
        }
        Err(Diagnostic::invalid("an empty block cannot be run"))
    }

    fn operands(&self, op: OpId) -> Result<Vec<Datum>, Diagnostic> {
        let data = self.ir.operands(op).iter().map(|operand| self.frame.get(operand).cloned());
        data.collect::<Option<_>>()
            .ok_or_else(|| Diagnostic::execution("runs before its operands").of(self.ir, op))
    }

    /// Checks every tensor against its declared type, so that wrong inference does not go unseen.
    fn bind(&mut self, op: OpId, values: &[Value], data: Vec<Datum>) -> Result<(), Diagnostic> {
        if values.len() != data.len() {
            let message = format!("gives {} values where {} are needed", data.len(), values.len());
            return Err(Diagnostic::execution(message).of(self.ir, op));
        }
        for (&value, mut datum) in values.iter().zip(data) {
            let declared = self.ir.ty(value);
            if let Datum::Tensor(tensor) = &datum
                && !fits(tensor, declared)
            {
                let found = Type::tensor(tensor.shape(), tensor.dtype());
                return Err(Diagnostic::execution(format!(
                    "gives {found} where {declared} is needed"
                ))
                .of(self.ir, op));
            }
            if let (Some(observer), Datum::Tensor(tensor)) = (&mut self.observer, &mut datum) {
                observer(value, tensor);
            }
            self.frame.insert(value, datum);
        }
        Ok(())
    }
}

fn fits(tensor: &Tensor, ty: Type) -> bool {
    ty.stored().term().is_ok_and(|declared| {
        declared.dtype() == tensor.dtype() && declared.shape().unify(&tensor.shape()).is_ok()
    })
}
