//! What `canonicalize` does to `onnx` ops.

use tensorkiln_ir::rewrite::{Matched, Rewrite, Rewriter, Rule};
use tensorkiln_ir::rules;
use tensorkiln_ir::tensor::Tensor;

use crate::{Cast, Expand, Where};

pub(crate) fn rules() -> Vec<Rule> {
    rules![idle_cast, known_choice]
}

/// `cast(x)` to its own type becomes `x`.
fn idle_cast(rw: &mut Rewriter, Cast { input, .. }: Cast) -> Rewrite {
    rw.replace(input)
}

/// `where(splat, x, y)` becomes `expand(x)` or `expand(y)`. Exporters store a mask even if it hides nothing, and it is
/// too large to fold.
fn known_choice(rw: &mut Rewriter, Where { condition, x, y }: Where) -> Rewrite {
    let holds = rw.constant(condition).and_then(Tensor::uniform_value).matched()? != 0.0;
    let sizes = rw.ty(rw.output()).term()?.shape().sizes().matched()?;
    let shape = super::list(rw, sizes.into_iter().map(|size| size as i64));
    rw.replace_with(Expand { x: if holds { x } else { y }, shape })
}
