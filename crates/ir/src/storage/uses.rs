//! Def-use chains. They are doubly linked lists, because a shared constant can have very many users.

use super::{Ir, OpId, Value};

/// One operand of one op.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Use {
    /// The op that has the operand.
    pub user: OpId,
    index: u32,
}

impl Use {
    /// Operand number `index` of `user`.
    pub fn new(user: OpId, index: usize) -> Self {
        Self { user, index: index as u32 }
    }

    /// The position among the user's operands.
    pub fn index(self) -> usize {
        self.index as usize
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Link {
    previous: Option<Use>,
    next: Option<Use>,
}

impl Ir {
    /// The uses of `value`, most recent first.
    pub fn uses(&self, value: Value) -> impl Iterator<Item = Use> {
        std::iter::successors(self.values[value].first_use, |used| {
            self.ops[used.user].links[used.index()].next
        })
    }

    /// The ops that use `value`, once per use.
    pub fn users(&self, value: Value) -> impl Iterator<Item = OpId> {
        self.uses(value).map(|used| used.user)
    }

    /// Whether nothing uses `value`.
    pub fn is_unused(&self, value: Value) -> bool {
        self.values[value].first_use.is_none()
    }

    /// Whether `value` has exactly one use.
    pub fn has_one_use(&self, value: Value) -> bool {
        self.uses(value).take(2).count() == 1
    }

    /// Changes one operand.
    pub fn set_operand(&mut self, operand: Use, value: Value) {
        self.unlink(operand);
        self.ops[operand.user].operands[operand.index()] = value;
        self.link(operand);
    }

    /// Changes all operands of `op`, and perhaps their number.
    pub fn set_operands(&mut self, op: OpId, values: &[Value]) {
        for index in 0..self.ops[op].operands.len() {
            self.unlink(Use::new(op, index));
        }
        self.ops[op].operands.clear();
        self.ops[op].links.clear();
        values.iter().for_each(|&value| self.push_operand(op, value));
    }

    /// Gives `op` one more operand.
    pub fn push_operand(&mut self, op: OpId, value: Value) {
        let data = &mut self.ops[op];
        let operand = Use::new(op, data.operands.len());
        data.operands.push(value);
        data.links.push(Link::default());
        self.link(operand);
    }

    /// Makes every use of `old` a use of `new`.
    pub fn replace_uses(&mut self, old: Value, new: Value) {
        if old != new {
            while let Some(operand) = self.values[old].first_use {
                self.set_operand(operand, new);
            }
        }
    }

    /// Makes those uses of `old` that pass `filter` uses of `new`.
    pub fn replace_uses_if(&mut self, old: Value, new: Value, filter: impl Fn(&Ir, Use) -> bool) {
        let chosen: Vec<Use> = self.uses(old).filter(|&operand| filter(self, operand)).collect();
        chosen.into_iter().for_each(|operand| self.set_operand(operand, new));
    }

    fn link_mut(&mut self, operand: Use) -> &mut Link {
        &mut self.ops[operand.user].links[operand.index()]
    }

    fn link(&mut self, operand: Use) {
        let value = self.ops[operand.user].operands[operand.index()];
        let next = self.values[value].first_use.replace(operand);
        *self.link_mut(operand) = Link { previous: None, next };
        if let Some(next) = next {
            self.link_mut(next).previous = Some(operand);
        }
    }

    fn unlink(&mut self, operand: Use) {
        let Link { previous, next } = *self.link_mut(operand);
        if let Some(next) = next {
            self.link_mut(next).previous = previous;
        }
        match previous {
            Some(previous) => self.link_mut(previous).next = next,
            None => {
                let value = self.ops[operand.user].operands[operand.index()];
                self.values[value].first_use = next;
            }
        }
    }
}
