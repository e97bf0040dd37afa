//! Legalizes elementwise ops.

use super::prelude::*;

pub(super) fn rules() -> Vec<Rule> {
    let mut rules = rules![
        lower_cast,
        square_integers,
        rectify_integers,
        square_instead_of_power,
        lower_reciprocal,
        lower_expm1,
        lower_selu,
        lower_squared_difference,
        lower_softsign,
        lower_div_no_nan,
        lower_add_n,
        lower_clip_by_value,
        lower_select,
    ];
    rules.extend(renames! {
        Abs { x } => tfl::Abs { x };
        Ceil { x } => tfl::Ceil { x };
        Cos { x } => tfl::Cos { x };
        Elu { x } => tfl::Elu { x };
        Exp { x } => tfl::Exp { x };
        Floor { x } => tfl::Floor { x };
        LeakyRelu { x, alpha } => tfl::LeakyRelu { x, alpha };
        Log { x } => tfl::Log { x };
        LogicalNot { x } => tfl::LogicalNot { x };
        Neg { x } => tfl::Neg { x };
        Relu { x } => tfl::Relu { x };
        Relu6 { x } => tfl::Relu6 { x };
        Round { x } => tfl::Round { x };
        Rsqrt { x } => tfl::Rsqrt { x };
        Sigmoid { x } => tfl::Logistic { x };
        Sign { x } => tfl::Sign { x };
        Sin { x } => tfl::Sin { x };
        Sqrt { x } => tfl::Sqrt { x };
        Square { x } => tfl::Square { x };
        Tanh { x } => tfl::Tanh { x };

        Add { x, y } => tfl::Add::of(x, y);
        AddV2 { x, y } => tfl::Add::of(x, y);
        Sub { x, y } => tfl::Sub::of(x, y);
        Mul { x, y } => tfl::Mul::of(x, y);
        Div { x, y } => tfl::Div::of(x, y);
        RealDiv { x, y } => tfl::Div::of(x, y);
        FloorDiv { x, y } => tfl::FloorDiv { lhs: x, rhs: y };
        FloorMod { x, y } => tfl::FloorMod { lhs: x, rhs: y };
        Pow { x, y } => tfl::Pow { lhs: x, rhs: y };
        Maximum { x, y } => tfl::Maximum { lhs: x, rhs: y };
        Minimum { x, y } => tfl::Minimum { lhs: x, rhs: y };
        LogicalAnd { x, y } => tfl::LogicalAnd { lhs: x, rhs: y };
        LogicalOr { x, y } => tfl::LogicalOr { lhs: x, rhs: y };
        Equal { x, y } => tfl::Equal { lhs: x, rhs: y };
        NotEqual { x, y } => tfl::NotEqual { lhs: x, rhs: y };
        Less { x, y } => tfl::Less { lhs: x, rhs: y };
        LessEqual { x, y } => tfl::LessEqual { lhs: x, rhs: y };
        Greater { x, y } => tfl::Greater { lhs: x, rhs: y };
        GreaterEqual { x, y } => tfl::GreaterEqual { lhs: x, rhs: y };
        SelectV2 { condition, then_value, else_value } =>
            tfl::SelectV2 { condition, x: then_value, y: else_value };
    });
    rules
}

fn lower_cast(rw: &mut Rewriter, cast: tf::Cast) -> Rewrite {
    let from = rw.ty(cast.x).term()?.dtype();
    let to = check_root(rw)?[0].dtype();
    if from == to {
        return rw.replace(cast.x);
    }
    require!(tfl::Cast::DTYPES.contains(&to), "LiteRT cannot cast to {to}");
    require!(!(cast.truncate && to.is_float()), "LiteRT rounds where this op truncates");
    rw.replace_with(tfl::Cast { input: cast.x })
}

fn is_integer(rw: &Rewriter, value: Value) -> bool {
    rw.ty(value).dtype().is_some_and(DType::is_integer)
}

/// On integers, `square(x)` becomes `x * x`.
fn square_integers(rw: &mut Rewriter, tf::Square { x }: tf::Square) -> Rewrite {
    require!(is_integer(rw, x));
    rw.replace_with(tfl::Mul::of(x, x))
}

/// On integers, `relu(x)` becomes `maximum(x, 0)`.
fn rectify_integers(rw: &mut Rewriter, tf::Relu { x }: tf::Relu) -> Rewrite {
    require!(is_integer(rw, x));
    let zero = build::scalar(rw, x, 0.0)?;
    rw.replace_with(tfl::Maximum { lhs: x, rhs: zero })
}

/// `pow(x, 2)` becomes `square(x)`.
fn square_instead_of_power(rw: &mut Rewriter, tf::Pow { x, y }: tf::Pow) -> Rewrite {
    let exponent = rw.constant(y).matched()?;
    require!(exponent.sizes().is_empty() && exponent.uniform_value() == Some(2.0));
    rw.replace_with(tf::Square { x })
}

fn lower_reciprocal(rw: &mut Rewriter, tf::Reciprocal { x }: tf::Reciprocal) -> Rewrite {
    let one = build::scalar(rw, x, 1.0)?;
    rw.replace_with(tfl::Div::of(one, x))
}

/// `expm1(x)` becomes `tanh(x / 2) * (exp(x) + 1)`.
fn lower_expm1(rw: &mut Rewriter, tf::Expm1 { x }: tf::Expm1) -> Rewrite {
    // exp(x) - 1 would cancel near zero. This product is equal and does not.
    let half = build::scalar(rw, x, 0.5)?;
    let one = build::scalar(rw, x, 1.0)?;
    let halved = rw.add(tfl::Mul::of(x, half))?;
    let tanh = rw.add(tfl::Tanh { x: halved })?;
    let exp = rw.add(tfl::Exp { x })?;
    let sum = rw.add(tfl::Add::of(exp, one))?;
    rw.replace_with(tfl::Mul::of(tanh, sum))
}

/// `selu(x)` becomes `leaky_relu(elu(x), alpha) * scale`.
fn lower_selu(rw: &mut Rewriter, tf::Selu { x }: tf::Selu) -> Rewrite {
    // The ELU has the sign of x, so a leaky relu scales its negative side.
    let elu = rw.add(tfl::Elu { x })?;
    let unscaled = rw.add(tfl::LeakyRelu { x: elu, alpha: tf::SELU_ALPHA as f32 })?;
    let scale = build::scalar(rw, x, tf::SELU_SCALE)?;
    rw.replace_with(tfl::Mul::of(unscaled, scale))
}

/// Declines complex numbers: TensorFlow conjugates one factor, and LiteRT does not.
fn lower_squared_difference(rw: &mut Rewriter, op: tf::SquaredDifference) -> Rewrite {
    require!(!rw.ty(op.x).dtype().is_some_and(DType::is_complex));
    rw.replace_with(tfl::SquaredDifference { lhs: op.x, rhs: op.y })
}

/// `softsign(x)` becomes `x / (|x| + 1)`.
fn lower_softsign(rw: &mut Rewriter, tf::Softsign { x }: tf::Softsign) -> Rewrite {
    let magnitude = rw.add(tfl::Abs { x })?;
    let one = build::scalar(rw, x, 1.0)?;
    let divisor = rw.add(tfl::Add::of(magnitude, one))?;
    rw.replace_with(tfl::Div::of(x, divisor))
}

/// `div_no_nan(x, y)` becomes `select(y == 0, 0, x / y)`.
fn lower_div_no_nan(rw: &mut Rewriter, tf::DivNoNan { x, y }: tf::DivNoNan) -> Rewrite {
    let zero = build::scalar(rw, y, 0.0)?;
    let condition = rw.add(tfl::Equal { lhs: y, rhs: zero })?;
    let quotient = rw.add(tfl::Div::of(x, y))?;
    rw.replace_with(tfl::SelectV2 { condition, x: zero, y: quotient })
}

fn lower_add_n(rw: &mut Rewriter, add: tf::AddN) -> Rewrite {
    check_root(rw)?;
    let sum =
        add.others.into_iter().try_fold(add.first, |sum, next| rw.add(tfl::Add::of(sum, next)))?;
    rw.replace(sum)
}

fn lower_clip_by_value(rw: &mut Rewriter, clip: tf::ClipByValue) -> Rewrite {
    let capped = rw.add(tfl::Minimum { lhs: clip.x, rhs: clip.max })?;
    rw.replace_with(tfl::Maximum { lhs: capped, rhs: clip.min })
}

/// `Select` becomes `select_v2`. A vector condition picks rows, so it is reshaped to broadcast along axis 0.
fn lower_select(rw: &mut Rewriter, select: tf::Select) -> Rewrite {
    let rank = check_root(rw)?[0].rank()?;
    let mut condition = select.condition;
    if rw.ty(condition).term()?.rank()? == 1 && rank > 1 {
        condition = build::reshape(
            rw,
            condition,
            &[vec![Dim::UNKNOWN], vec![Dim::ONE; rank - 1]].concat(),
        )?;
    }
    rw.replace_with(tfl::SelectV2 { condition, x: select.then_value, y: select.else_value })
}
