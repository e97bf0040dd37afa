//! The ops on tensors that TensorFlow writes for each list op. They need no rank, so positions are
//! computed from `Rank`.

use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::pass::Options;
use tensorkiln_ir::tensor::{self, DType, Dim, Tensor};
use tensorkiln_ir::{
    At, BlockId, Diagnostic, Ir, Location, Op, OpId, OpState, Symbol, SymbolTable, Type, Use, Value,
};

use super::{Action, ListOp, Result, SINGLE_BATCH, UPDATE_SLICE, subtypes};
use tensorkiln_tf_dialect::*;

/// Builds ops at an insertion point, with explicit result types.
pub(super) struct Builder<'a> {
    pub(super) ir: &'a mut Ir,
    pub(super) symbols: &'a mut SymbolTable,
    /// The block of the module, which takes new functions.
    pub(super) functions: BlockId,
    pub(super) at: At,
    pub(super) location: Location,
}

/// Each item that is concatenated becomes a result of one op.
const MAX_UNPACKED: i64 = 1 << 20;

/// A tensor of `i32`, whose negative sizes are unknown.
fn ints(sizes: &[i64]) -> Type {
    sized(sizes, DType::I32.into())
}

fn sized(sizes: &[i64], element: Type) -> Type {
    Type::tensor(tensor::Shape::new(sizes.iter().copied().map(Dim::from_signed)), element)
}

fn sizes_of(ty: Type) -> Option<Vec<i64>> {
    Some(ty.shape()?.dims().ok()?.iter().map(|dim| dim.signed()).collect())
}

/// The type of `count` rows of `item`.
pub(super) fn rows_of(count: i64, item: Type) -> Type {
    sizes_of(item).map_or(item, |sizes| sized(&[&[count], &sizes[..]].concat(), item.element()))
}

impl Builder<'_> {
    /// Gives what replaces the results of `op`, whose list is a tensor by now.
    pub(super) fn list_op(&mut self, op: ListOp, options: &Options) -> Result<Vec<Value>> {
        let declared = self.ir.ty(self.ir.result(op.op));
        let value = match (op.action, op.input) {
            (Action::FromTensor(rows), _) => rows,
            (Action::Create { count, filled: None }, _) => {
                let item = self.item_type(op, None)?;
                let sizes = self.item_sizes(op, options.flag(SINGLE_BATCH))?;
                self.zeros(count, sizes, item)?
            }
            (Action::Set { index: Some(index), item, .. }, Some(rows)) => {
                match options.flag(UPDATE_SLICE) {
                    true => self.overwrite_row(rows, index, item),
                    false => self.splice_row(rows, index, item),
                }
            }
            (Action::Set { index: None, item, .. }, Some(rows)) => {
                let row = self.expand(item, rows_of(1, self.ir.ty(item)));
                self.concat(vec![rows, row], rows_of(-1, self.item_type(op, Some(item))?))
            }
            (Action::Resize(count), Some(rows)) => {
                self.resize(rows, count, self.item_type(op, Some(rows))?)?
            }
            (Action::Get(index), Some(rows)) => self.gather(rows, index, declared),
            (Action::Length, Some(rows)) => self.length(rows, declared),
            (Action::Stack, Some(rows)) => self.stack(op, rows),
            (Action::Concat, Some(rows)) => return self.concatenate(op, rows),
            _ => {
                return Err(Diagnostic::unsupported(
                    "only tf-lower-tensor-lists lowers this kind of op",
                ));
            }
        };
        Ok(vec![value])
    }

    pub(super) fn add(&mut self, op: impl Op, ty: Type) -> Value {
        self.add_state(OpState::of(op).returning(&[ty]))
    }

    pub(super) fn add_state(&mut self, state: OpState) -> Value {
        let op = self.ir.insert(self.at, state.located(&self.location));
        self.ir.result(op)
    }

    fn with_flag(&mut self, result: Value, flag: &str) -> Value {
        self.ir.defining_op(result).inspect(|&op| self.ir.attrs_mut(op).set(flag, true));
        result
    }

    fn constant(&mut self, tensor: Tensor) -> Value {
        self.add_state(arith::constant(tensor.into()))
    }

    fn int(&mut self, value: i64) -> Value {
        self.constant(Tensor::scalar(DType::I32, value))
    }

    fn vector(&mut self, values: &[i64]) -> Value {
        self.constant(Tensor::vector(DType::I32, values.to_vec()))
    }

    fn known_ints(&self, value: Value) -> Option<Vec<i64>> {
        self.ir.constant(value).filter(|constant| constant.sizes().len() == 1).map(Tensor::to_vec)
    }

    fn expand(&mut self, input: Value, ty: Type) -> Value {
        let dim = self.int(0);
        self.add(ExpandDims { input, dim }, ty)
    }

    fn concat(&mut self, values: Vec<Value>, ty: Type) -> Value {
        let concat_dim = self.int(0);
        self.add(Concat { concat_dim, values }, ty)
    }

    fn gather(&mut self, params: Value, indices: Value, ty: Type) -> Value {
        let picked = self.add(Gather { params, indices }, ty);
        self.with_flag(picked, "validate_indices")
    }

    fn length(&mut self, input: Value, ty: Type) -> Value {
        let rank = sizes_of(self.ir.ty(input)).map_or(-1, |sizes| sizes.len() as i64);
        let sizes = self.add(Shape { input }, ints(&[rank]));
        let first = self.int(0);
        self.gather(sizes, first, ty)
    }

    /// The type of the items of the list that `op` gives, whose elements are `like` another value's.
    fn item_type(&self, op: ListOp, like: Option<Value>) -> Result<Type> {
        let stated = op.output.and_then(|list| subtypes(self.ir.ty(list))?.first().copied());
        let element = like.map(|value| self.ir.ty(value).element()).or(op.stated_element(self.ir));
        stated
            .or(element.map(|element| Type::tensor(tensor::Shape::UNRANKED, element)))
            .ok_or_else(|| Diagnostic::dynamic("the element type of its list is not known"))
    }

    /// A vector with the sizes of the items of the list that `op` makes.
    fn item_sizes(&mut self, op: ListOp, assumes_one_batch: bool) -> Result<Value> {
        let advice = "give the list an element_shape";
        let unknown = || Diagnostic::dynamic("the sizes of its items are not known").help(advice);
        let x = op.item_shape.ok_or_else(unknown)?;
        if self.ir.ty(x).shape() == Some(&tensor::Shape::of(&[])) {
            let uses: Vec<Use> = self.ir.uses(self.ir.result(op.op)).collect();
            return uses
                .into_iter()
                .find_map(|used| self.sizes_set_by(used, op.op))
                .ok_or_else(unknown);
        }
        let Some(mut sizes) = self.known_ints(x) else {
            let narrow = self.ir.ty(x).with_element(DType::I32);
            return Ok(if narrow == self.ir.ty(x) {
                x
            } else {
                self.add(Cast { x, truncate: false }, narrow)
            });
        };
        match sizes[..] {
            [-1, ..] if assumes_one_batch => sizes[0] = 1,
            [-1, ..] => {
                return Err(unknown().help(format!("{advice}, or pass {}", SINGLE_BATCH.name)));
            }
            _ => {}
        }
        sizes.iter().all(|&size| size >= 0).then(|| self.vector(&sizes)).ok_or_else(unknown)
    }

    /// The sizes of an item that this use of a new list sets, itself or in the body of its loop.
    fn sizes_set_by(&mut self, used: Use, maker: OpId) -> Option<Value> {
        let ir = &*self.ir;
        let item_of = |op| ir.get(op).map(|set: TensorListSetItem| set.item);
        let is_at_hand = |&item: &Value| {
            let is_earlier = ir.defining_op(item).is_none_or(|op| ir.is_before(op, maker));
            is_earlier && ir.defining_block(item) == ir.parent_block(maker)
        };
        if let Some(input) = item_of(used.user).filter(is_at_hand) {
            return Some(self.add(Shape { input }, ints(&[-1])));
        }
        let setters = match ir.get(used.user) {
            Some(While { body, .. }) => {
                let body = ir.body(self.symbols.lookup(body)?)?;
                ir.users(*ir.arguments(body).get(used.index())?).collect()
            }
            None => vec![used.user],
        };
        let mut shapes = setters.into_iter().filter_map(|op| sizes_of(ir.ty(item_of(op)?)));
        let sizes = shapes.find(|sizes| sizes.iter().all(|&size| size >= 0))?;
        Some(self.vector(&sizes))
    }

    fn zeros(&mut self, count: Option<Value>, item_sizes: Value, item: Type) -> Result<Value> {
        let is_filled = |dtype: &DType| {
            *dtype == DType::Bool
                || dtype.bits() >= 8 && dtype.is_integer()
                || [DType::F16, DType::F32, DType::F64].contains(dtype)
        };
        let dtype = item.dtype().filter(is_filled);
        let dtype = dtype.ok_or_else(|| {
            Diagnostic::unsupported(format!("LiteRT cannot fill a tensor with {}", item.element()))
        })?;
        let folded =
            |count| self.ir.producer::<Const>(count).and(self.ir.term(count).ok()?.int().ok());
        let (known, leading) = match (count.map_or(Some(0), folded), count) {
            (None, Some(count)) => (-1, self.expand(count, ints(&[1]))),
            (known, _) => (known.unwrap_or(0), self.vector(&[known.unwrap_or(0)])),
        };
        let rank = sizes_of(item).map_or(-1, |sizes| sizes.len() as i64 + 1);
        let dims = self.concat(vec![leading, item_sizes], ints(&[rank]));
        let value = self.constant(Tensor::scalar(dtype, 0_i64));
        Ok(self.add(Fill { dims, value }, rows_of(known, item)))
    }

    /// `rank` copies of `value`, where `rank` is a vector of one element.
    fn repeat(&mut self, value: i64, rank: Value) -> Value {
        let value = self.int(value);
        self.add(Fill { dims: rank, value }, ints(&[-1]))
    }

    /// Where row `index` starts, if an item has this rank.
    fn position(&mut self, index: Value, rank: Value) -> Value {
        let rest = self.repeat(0, rank);
        let first = self.expand(index, ints(&[1]));
        self.concat(vec![first, rest], ints(&[-1]))
    }

    /// `count` rows from `start` on, where -1 takes all.
    fn slice(&mut self, input: Value, [start, count]: [Value; 2], rank: Value, ty: Type) -> Value {
        let begin = self.position(start, rank);
        let first = self.expand(count, ints(&[1]));
        let rest = self.repeat(-1, rank);
        let size = self.concat(vec![first, rest], ints(&[-1]));
        self.add(Slice { input, begin, size }, ty)
    }

    fn unranked(&self, like: Value) -> Type {
        Type::tensor(tensor::Shape::UNRANKED, self.ir.ty(like).element())
    }

    fn splice_row(&mut self, rows: Value, index: Value, item: Value) -> Value {
        let rank = self.add(Rank { input: item }, ints(&[]));
        let [zero, one, all] = [0, 1, -1].map(|number| self.int(number));
        let next = self.add(Add { x: index, y: one }, self.ir.ty(index));
        let rank = self.expand(rank, ints(&[1]));
        let part = self.unranked(rows);
        let [before, after] =
            [[zero, index], [next, all]].map(|bounds| self.slice(rows, bounds, rank, part));
        let row = self.expand(item, part);
        self.concat(vec![before, row, after], self.ir.ty(rows))
    }

    fn overwrite_row(&mut self, input: Value, index: Value, item: Value) -> Value {
        let rank = self.add(Rank { input: item }, ints(&[]));
        let rank = self.expand(rank, ints(&[1]));
        let indices = self.position(index, rank);
        let update = self.expand(item, self.unranked(input));
        self.add(XlaDynamicUpdateSlice { input, update, indices }, self.ir.ty(input))
    }

    /// Appends zeros, or else keeps the first rows.
    fn resize(&mut self, rows: Value, count: Value, item: Type) -> Result<Value> {
        let length = self.length(rows, ints(&[]));
        let zero = self.int(0);
        let missing = self.add(Sub { x: count, y: length }, ints(&[]));
        let cond = self.add(Greater { x: missing, y: zero }, sized(&[], DType::Bool.into()));
        let input = vec![rows, self.add(Shape { input: rows }, ints(&[-1])), missing, count];
        let ty = rows_of(-1, item);
        let then_branch =
            self.function("cond_true", &input, |this, [rows, sizes, missing, _]| {
                let begin = this.vector(&[1]);
                let size = this.vector(&[-1]);
                let item_sizes = this.add(Slice { input: sizes, begin, size }, ints(&[-1]));
                let more = this.zeros(Some(missing), item_sizes, item)?;
                Ok(this.concat(vec![rows, more], ty))
            })?;
        let else_branch = self.function("cond_false", &input, |this, [rows, _, _, count]| {
            let x = this.add(Rank { input: rows }, ints(&[]));
            let y = this.vector(&[1]);
            let rank = this.add(Sub { x, y }, ints(&[1]));
            let zero = this.int(0);
            Ok(this.slice(rows, [zero, count], rank, ty))
        })?;
        let resized = self.add(If { cond, input, then_branch, else_branch }, ty);
        Ok(self.with_flag(resized, IS_STATELESS))
    }

    fn function(
        &mut self,
        name: &str,
        operands: &[Value],
        fill: impl FnOnce(&mut Self, [Value; 4]) -> Result<Value>,
    ) -> Result<Symbol> {
        let name = self.symbols.fresh(name);
        let inputs = self.ir.types(operands);
        let (function, body) = Func::append(self.ir, name.as_str(), &inputs);
        let outer = std::mem::replace(&mut self.at, At::End(body));
        let arguments = std::array::from_fn(|at| self.ir.arguments(body)[at]);
        let operands = vec![fill(self, arguments)?];
        self.ir.build(self.at, &self.location, Return { operands }, &[]);
        self.at = outer;
        self.ir.move_op(function, At::End(self.functions));
        Func::update_type(self.ir, function);
        Func::make_private(self.ir, function);
        Ok(name)
    }

    /// A reshape that changes nothing gives the result the sizes that the op states.
    fn stack(&mut self, op: ListOp, rows: Value) -> Value {
        let sizes = op.item_shape.and_then(|sizes| self.known_ints(sizes));
        let Some(sizes) = sizes.filter(|_| subtypes(self.ir.ty(rows)).is_none()) else {
            return rows;
        };
        let count = self.ir.attrs(op.op).get("num_elements").unwrap_or(-1);
        let shape = self.add(Shape { input: rows }, ints(&[-1]));
        self.add(
            Reshape { tensor: rows, shape },
            rows_of(count, sized(&sizes, self.ir.ty(rows).element())),
        )
    }

    fn concatenate(&mut self, op: ListOp, value: Value) -> Result<Vec<Value>> {
        let element = self.ir.ty(value).element();
        let lengths = self.ir.results(op.op)[1];
        let stated = self.known_ints(self.ir.operands(op.op)[1]).filter(|sizes| !sizes.is_empty());
        let stated = stated.ok_or_else(|| {
            Diagnostic::dynamic("it needs a constant element_shape with at least one axis")
        })?;
        let count = sizes_of(self.ir.ty(value)).and_then(|sizes| sizes.first().copied());
        let count = count.filter(|count| (1..=MAX_UNPACKED).contains(count));
        let count = count.ok_or_else(|| {
            Diagnostic::dynamic(format!(
                "it needs a known number of items, from 1 to {MAX_UNPACKED}"
            ))
        })? as usize;
        // A type that holds no lengths says that they do not matter.
        let are_wanted =
            !self.ir.is_unused(lengths) && sizes_of(self.ir.ty(lengths)) != Some(vec![0]);
        if are_wanted && stated[0] < 0 {
            return Err(Diagnostic::dynamic("the lengths of its items are not known"));
        }
        let types = vec![sized(&stated, element); count];
        let items = self.ir.build(self.at, &self.location, Unpack { value, axis: 0 }, &types);
        let joined =
            self.concat(self.ir.results(items).to_vec(), rows_of(-1, sized(&stated[1..], element)));
        let lengths = vec![stated[0]; if are_wanted { count } else { 0 }];
        Ok(vec![joined, self.constant(Tensor::vector(DType::I64, lengths))])
    }
}
