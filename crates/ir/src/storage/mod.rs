//! The one owner of ops, values, blocks and regions, and the ids that refer to them.
//!
//! Ids are never reused, so a side table keyed by id stays valid while the program changes.

mod blocks;
mod copy;
mod op_set;
mod ops;
mod uses;
mod walk;

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use smallvec::SmallVec;

pub use blocks::At;
pub use copy::ValueMap;
pub(crate) use op_set::OpSet;
pub use uses::Use;

use crate::dialects::builtin::Module;
use crate::dialects::func::Naming;
use crate::{Attrs, Dialect, Location, OpDef, OpState, Type};

/// About how many ops the conversion of a large network creates.
const USUAL_OPS: usize = 1 << 14;

/// A program: a module and everything in it. Reading takes `&Ir` and editing takes `&mut Ir`.
#[derive(Clone)]
pub struct Ir {
    ops: Vec<OpData>,
    values: Vec<ValueData>,
    blocks: Vec<BlockData>,
    regions: Vec<RegionData>,
    root: OpId,
    pub(crate) naming: Naming,
    pub(crate) watcher: Option<crate::pass::Watcher>,
    pub(crate) settings: Vec<crate::pass::Setting>,
}

macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident => $data:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $id(NonZeroU32);

        impl $id {
            /// The id that the next entry of `table` gets.
            fn next_in(table: &[$data]) -> Self {
                let id = u32::try_from(table.len() + 1).ok().and_then(NonZeroU32::new);
                Self(id.expect("memory runs out before 2^32 entries"))
            }
        }

        impl Index<$id> for Vec<$data> {
            type Output = $data;

            fn index(&self, id: $id) -> &$data {
                &self[id.0.get() as usize - 1]
            }
        }

        impl IndexMut<$id> for Vec<$data> {
            fn index_mut(&mut self, id: $id) -> &mut $data {
                &mut self[id.0.get() as usize - 1]
            }
        }
    )*};
}

ids! {
    /// An op in an [`Ir`].
    OpId => OpData;
    /// An SSA value in an [`Ir`]: the result of an op or the argument of a block.
    Value => ValueData;
    /// A block in an [`Ir`].
    BlockId => BlockData;
    /// A region in an [`Ir`].
    RegionId => RegionData;
}

/// What defines a [`Value`], and at which position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// A result of an op.
    Result(OpId, usize),
    /// An argument of a block.
    Argument(BlockId, usize),
}

// The tables' entries are `pub` because `Index` exposes them, but nothing outside can name them.
#[allow(unreachable_pub)]
#[derive(Clone)]
pub struct OpData {
    def: &'static OpDef,
    location: Location,
    attrs: Attrs,
    operands: SmallVec<[Value; 4]>,
    /// For each operand, its neighbours in the value's list of uses.
    links: SmallVec<[uses::Link; 2]>,
    results: SmallVec<[Value; 4]>,
    regions: SmallVec<[RegionId; 4]>,
    successors: SmallVec<[BlockId; 4]>,
    block: Option<BlockId>,
    previous: Option<OpId>,
    next: Option<OpId>,
    /// Grows along the block, with gaps, so that "comes before" is one comparison.
    order: u64,
    erased: bool,
}

#[allow(unreachable_pub)]
#[derive(Clone)]
pub struct ValueData {
    ty: Type,
    owner: Owner,
    first_use: Option<Use>,
}

#[allow(unreachable_pub)]
#[derive(Clone, Default)]
pub struct BlockData {
    region: Option<RegionId>,
    arguments: Vec<Value>,
    argument_locations: Vec<Location>,
    first: Option<OpId>,
    last: Option<OpId>,
}

#[allow(unreachable_pub)]
#[derive(Clone, Default)]
pub struct RegionData {
    op: Option<OpId>,
    blocks: Vec<BlockId>,
}

impl Ir {
    /// An empty module.
    pub fn new() -> Self {
        Self::for_dialects([])
    }

    /// An empty module that stores the names of entry points in the
    /// [`entry_attrs`](Dialect::entry_attrs) of the first of `dialects` that has any. It may hold
    /// ops of any dialect.
    pub fn for_dialects(dialects: impl IntoIterator<Item = &'static Dialect>) -> Self {
        let root = OpId::next_in(&[]);
        let mut ir = Self {
            // Growing would copy the tables, and pages that are never used cost nothing.
            ops: Vec::with_capacity(USUAL_OPS),
            values: Vec::with_capacity(USUAL_OPS),
            blocks: vec![],
            regions: vec![],
            root,
            naming: Naming::declared_by(&Vec::from_iter(dialects)),
            watcher: None,
            settings: Vec::new(),
        };
        let (body, _) = ir.new_body(&[]);
        ir.create(OpState::of(Module { body, sym_name: None }));
        ir
    }

    /// The outermost module.
    pub fn root(&self) -> OpId {
        self.root
    }

    /// The block of the outermost module.
    pub fn root_body(&self) -> BlockId {
        self.body(self.root).expect("the outermost module has a block")
    }

    /// If the outermost module holds nothing but another, drops it in favour of that one.
    pub(crate) fn promote_only_module(&mut self) {
        let only = self.first_op(self.root_body()).filter(|&op| self.next_op(op).is_none());
        if let Some(module) = only.filter(|&op| self.is::<Module>(op) && self.body(op).is_some()) {
            self.detach(module);
            let outer = std::mem::replace(&mut self.root, module);
            self.erase(outer);
        }
    }

    /// The type of `value`.
    pub fn ty(&self, value: Value) -> Type {
        self.values[value].ty
    }

    /// The types of `values`.
    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    /// Changes the type of `value`.
    pub fn set_type(&mut self, value: Value, ty: Type) {
        self.values[value].ty = ty;
    }

    /// What defines `value`.
    pub fn owner(&self, value: Value) -> Owner {
        self.values[value].owner
    }

    /// The op that `value` is a result of.
    pub fn defining_op(&self, value: Value) -> Option<OpId> {
        let Owner::Result(op, _) = self.owner(value) else { return None };
        Some(op)
    }

    /// The block in which `value` is defined.
    pub fn defining_block(&self, value: Value) -> Option<BlockId> {
        match self.owner(value) {
            Owner::Result(op, _) => self.parent_block(op),
            Owner::Argument(block, _) => Some(block),
        }
    }

    /// Where `value` came from.
    pub fn value_location(&self, value: Value) -> &Location {
        match self.owner(value) {
            Owner::Result(op, _) => self.location(op),
            Owner::Argument(block, index) => &self.blocks[block].argument_locations[index],
        }
    }

    fn new_value(&mut self, ty: Type, owner: Owner) -> Value {
        let value = Value::next_in(&self.values);
        self.values.push(ValueData { ty, owner, first_use: None });
        value
    }
}

impl Default for Ir {
    fn default() -> Self {
        Self::new()
    }
}
