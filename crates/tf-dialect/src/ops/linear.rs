//! Matrix products.

use super::prelude::*;

pub(super) const OPS: OpList = ops![MatMul, BatchMatMul, BatchMatMulV2, BatchMatMulV3, Einsum];

/// The product of two matrices.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.MatMul", pure, implements(Semantics))]
pub struct MatMul {
    /// The left matrix.
    pub a: Value,
    /// The right matrix.
    pub b: Value,
    /// Whether `a` is transposed first.
    #[op(default)]
    pub transpose_a: bool,
    /// Whether `b` is transposed first.
    #[op(default)]
    pub transpose_b: bool,
}

impl Semantics for MatMul {
    fn define(&self, m: &Math) -> Result<Terms> {
        let a = m[self.a].with_rank(2)?;
        let b = m[self.b].with_rank(2)?;
        Ok(a.matmul(&b, [self.transpose_a, self.transpose_b])?.into())
    }
}

macro_rules! batched_products {
    ($($(#[$doc:meta])* $name:ident: $element:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Op)]
        #[op(name = concat!("tf.", stringify!($name)), pure, implements(Semantics))]
        #[op(with = Outputs(&[Output::only($element)]))]
        pub struct $name {
            /// The left matrices.
            pub x: Value,
            /// The right matrices.
            pub y: Value,
            /// Whether `x` is transposed first.
            #[op(default)]
            pub adj_x: bool,
            /// Whether `y` is transposed first.
            #[op(default)]
            pub adj_y: bool,
        }

        impl Semantics for $name {
            fn define(&self, m: &Math) -> Result<Terms> {
                let dtype = m.result_dtype().unwrap_or(m[self.x].dtype());
                let x = m[self.x].convert(dtype)?;
                let y = m[self.y].convert(dtype)?;
                let adjoint = |x: Term, is_adjoint| if is_adjoint { x.conjugate() } else { Ok(x) };
                Ok(adjoint(x, self.adj_x)?.matmul(&adjoint(y, self.adj_y)?, [self.adj_x, self.adj_y])?.into())
            }
        }
    )*};
}

batched_products! {
    /// The products of the matrices in the last two axes.
    BatchMatMul: Element::Usual;
    /// [`BatchMatMul`] with broadcasting.
    BatchMatMulV2: Element::Usual;
    /// [`BatchMatMulV2`], computed in the result's type.
    BatchMatMulV3: Element::Attr("Tout");
}

/// A sum of products in Einstein's notation.
#[derive(Clone, Debug, Op)]
#[op(name = "tf.Einsum", pure, implements(Semantics))]
pub struct Einsum {
    /// The factors.
    pub inputs: Vec<Value>,
    /// Such as `ab,bc->ac`.
    pub equation: String,
}

impl Semantics for Einsum {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(Term::einsum(&self.equation, &m.all(&self.inputs))?.into())
    }
}
