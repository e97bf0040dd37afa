//! Elementwise comparison, selection and clamping.

use tensorkiln_ir::interfaces::Pointwise;
use tensorkiln_ir::tensor::Comparison;
use tensorkiln_ir::text::Syntax;

use super::apply;
use super::prelude::*;
use super::syntax::{parse_ending_or, print_ending};
use crate::verify::MayBeScalar;

pub(super) const OPS: OpList = ops![Compare, Select, Clamp];

/// Whether a relation holds between each pair of elements.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.compare", pure, elementwise, implements(Semantics))]
#[op(syntax = "{comparison_direction}, {lhs}, {rhs}{?, {compare_type}?} {attrs} : {signature}")]
pub struct Compare {
    /// The left operand.
    pub lhs: Value,
    /// The right operand.
    pub rhs: Value,
    /// The relation.
    pub comparison_direction: Direction,
    /// The ordering. By default it follows from the element type.
    pub compare_type: Option<Order>,
}

impl Direction {
    /// The relation that this names.
    pub(crate) fn relation(self) -> Comparison {
        match self {
            Self::Eq => Comparison::Equal,
            Self::Ne => Comparison::NotEqual,
            Self::Ge => Comparison::GreaterEqual,
            Self::Gt => Comparison::Greater,
            Self::Le => Comparison::LessEqual,
            Self::Lt => Comparison::Less,
        }
    }
}

impl Compare {
    pub(crate) fn apply(&self, x: &Term, y: &Term) -> Result<Term> {
        ensure!(x.dtype() == y.dtype(), "the operands must have one element type");
        self.key(x)?.compare(self.comparison_direction.relation(), &self.key(y)?)
    }

    /// What is compared in place of `x`.
    pub(crate) fn key(&self, x: &Term) -> Result<Term> {
        let is_total = self.compare_type == Some(Order::Total) && x.dtype().is_float();
        if is_total { x.total_order() } else { Ok(x.clone()) }
    }
}

impl Semantics for Compare {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(self.apply(&m[self.lhs], &m[self.rhs])?.into())
    }
}

/// Picks each element from one of two tensors.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.select", pure, elementwise, implements(Semantics))]
#[op(with = MayBeScalar(&[0]), with = SELECT_SYNTAX)]
pub struct Select {
    /// The booleans that choose.
    pub pred: Value,
    /// Taken where `pred` holds.
    pub on_true: Value,
    /// Taken elsewhere.
    pub on_false: Value,
}

/// `%pred, %a, %b : type of pred, type of the rest`
const SELECT_SYNTAX: Syntax = Syntax::Custom {
    parse: |p, state| {
        let operands = p.operands()?;
        parse_ending_or(p, state, &operands, |p| match p.types()?[..] {
            [pred, data] => Ok((vec![pred, data, data], vec![data])),
            _ => p.fail("expected two types before this"),
        })
    },
    print: |p, op| {
        let ir = p.ir();
        let operands = ir.operands(op);
        p.space().values(operands);
        if ir.types(&operands[1..]) != [ir.ty(ir.result(op)); 2] {
            return print_ending(p, op, &[]);
        }
        p.attrs(op, &[]).text(" : ").types(&operands[..2]);
        Some(())
    },
};

impl Semantics for Select {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(m[self.pred].select(&m[self.on_true], &m[self.on_false])?.into())
    }
}

/// Limits each element to a range.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.clamp", pure, elementwise, implements(Semantics), with = MayBeScalar(&[0, 2]))]
#[op(syntax = "{operands} {attrs} : {type}")]
pub struct Clamp {
    /// The lower bound.
    pub min: Value,
    /// The input.
    pub operand: Value,
    /// The upper bound.
    pub max: Value,
}

impl Semantics for Clamp {
    fn define(&self, m: &Math) -> Result<Terms> {
        let raised = apply(Pointwise::Binary(Binary::Max), &[&m[self.operand], &m[self.min]])?;
        Ok(apply(Pointwise::Binary(Binary::Min), &[&raised, &m[self.max]])?.into())
    }
}
