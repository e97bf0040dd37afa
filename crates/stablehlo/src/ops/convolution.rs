//! Convolutions in any layout.

use tensorkiln_ir::text::{ParseResult, Parser, Printer, Syntax};
use tensorkiln_ir::{AttrValue, OpState};

use super::linear::factors;
use super::prelude::*;
use super::syntax::{parse_ending, print_ending};
use super::window::{positions, windows};

pub(super) const OPS: OpList = ops![Convolution, DynamicConv];

/// The correlation of an input with a kernel.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.convolution", pure, implements(Semantics), with = Syntax::Custom { parse, print })]
pub struct Convolution {
    /// The input.
    pub lhs: Value,
    /// The kernel.
    pub rhs: Value,
    /// The window's step along each axis. By default it is 1.
    pub window_strides: Option<Ints>,
    /// For each axis of the window, the amounts before and after.
    pub padding: Option<Pairs>,
    /// The distance to put between the input's elements.
    pub lhs_dilation: Option<Ints>,
    /// The distance to put between the kernel's elements.
    pub rhs_dilation: Option<Ints>,
    /// Whether the window is mirrored along each spatial axis.
    pub window_reversal: Option<Flags>,
    /// The role of each axis.
    pub dimension_numbers: ConvDims,
    /// The number of groups into which the input's features split.
    pub feature_group_count: i64,
    /// The number of groups into which the batch splits.
    pub batch_group_count: i64,
    /// For each operand, a hint on trading accuracy for speed.
    pub precision_config: Option<Vec<Precision>>,
}

impl Semantics for Convolution {
    fn define(&self, m: &Math) -> Result<Terms> {
        Ok(self.apply(m)?.into())
    }
}

impl Convolution {
    pub(crate) fn apply(&self, m: &Math) -> Result<Term> {
        ensure!(
            m[self.lhs].dtype() == m[self.rhs].dtype() || m[self.lhs].dtype().bits() <= 8,
            "the operands must have one element type"
        );
        let [x, kernel] = factors(m, [self.lhs, self.rhs], &self.precision_config)?;
        let [input_order, kernel_order, output_order] = self.dimension_numbers.orders()?;
        let x = x.transpose(&input_order)?;
        let kernel = kernel.transpose(&kernel_order)?;
        let spatial = input_order.len() - 2;
        let reversal = self.window_reversal.clone().unwrap_or_default().0;
        ensure!(
            reversal.is_empty() || reversal.len() == spatial,
            "the reversal must have {spatial} entries"
        );
        let kernel = kernel
            .reverse(&(0..reversal.len()).filter(|&axis| reversal[axis]).collect::<Vec<_>>())?;

        let features = self.feature_group_count;
        let batches = self.batch_group_count;
        ensure!(features.min(batches) == 1, "the group counts must be positive, and one of them 1");
        let x = batch_groups_as_features(x, batches as usize)?;
        let dims = x.dims()?;
        let taps = kernel.dims()?;
        let groups = features.max(batches) as usize;
        let fits = dims[spatial + 1]
            .divide(groups)
            .and_then(|depth| depth.unify(taps[spatial]))
            .and(taps[spatial + 1].divide(groups));
        ensure!(
            fits.is_ok(),
            "a kernel of shape {taps:?} does not fit {} features in {groups} group(s)",
            dims[spatial + 1]
        );

        let windows = windows(
            spatial,
            [&self.window_strides, &self.lhs_dilation, &self.rhs_dilation],
            &self.padding,
        )?;
        let mut sizes = vec![dims[0]];
        for (axis, &window) in windows.iter().enumerate() {
            sizes.push(positions(window, dims[axis + 1], taps[axis])?);
        }
        sizes.push(taps[spatial + 1]);
        let is_blank = [dims, taps, &sizes].concat().contains(&Dim::new(0));
        let result = if is_blank {
            x.literal(0.0).broadcast_to(&sizes)?
        } else {
            x.convolve(&kernel, &windows)?
        };
        result.transpose_to(&output_order)
    }
}

fn batch_groups_as_features(x: Term, groups: usize) -> Result<Term> {
    if groups == 1 {
        return Ok(x);
    }
    let mut dims = x.dims()?.to_vec();
    let last = x.axis(-1)?;
    dims[0] = dims[0].divide(groups)?;
    let split = x.reshape(&[&[Dim::new(groups)], &dims[..]].concat())?;
    dims[last] = dims[last] * Dim::new(groups);
    split.move_axis(0, last)?.reshape(&dims)
}

/// The clauses of `window = {...}`, and the attributes that they stand for.
const WINDOW: [(&str, &str); 5] = [
    ("stride", "window_strides"),
    ("pad", "padding"),
    ("lhs_dilate", "lhs_dilation"),
    ("rhs_dilate", "rhs_dilation"),
    ("reverse", "window_reversal"),
];

/// `(%x, %kernel) dim_numbers = layouts, window = {stride = [2, 2], ...} : signature`
fn parse(p: &mut Parser<'_>, state: &mut OpState) -> ParseResult<()> {
    let operands = p.delimited(["(", ")"], Parser::operand)?;
    p.expect("dim_numbers").and_then(|()| p.expect("="))?;
    state.attrs.set("dimension_numbers", parse_layouts(p)?.into_attr());
    [",", "window", "="].into_iter().try_for_each(|token| p.expect(token))?;
    p.delimited(["{", "}"], |p| {
        let found = WINDOW.into_iter().find(|(clause, _)| p.eat(clause));
        let Some((name, short)) =
            found.and_then(|(_, name)| Some((name, Convolution::def().short_form(name)?)))
        else {
            return p.expected("stride, pad, lhs_dilate, rhs_dilate or reverse");
        };
        p.expect("=")?;
        state.attrs.set(name, (short.parse)(p)?);
        Ok(())
    })?;
    parse_ending(p, state, &operands)
}

fn print(p: &mut Printer<'_>, op: OpId) -> Option<()> {
    let conv = p.ir().get::<Convolution>(op)?;
    let attrs = p.ir().attrs(op);
    let clauses = WINDOW.into_iter().filter_map(|(clause, name)| {
        Some(format!(
            "{clause} = {}",
            (Convolution::def().short_form(name)?.print)(attrs.attr(name)?)?
        ))
    });
    p.text('(')
        .values(&[conv.lhs, conv.rhs])
        .text(") dim_numbers = ")
        .text(spell_layouts(&conv.dimension_numbers)?);
    p.text(", window = {").separated(clauses, |p, clause| p.text(clause)).text('}');
    print_ending(p, op, &[&WINDOW.map(|(_, name)| name)[..], &["dimension_numbers"]].concat())
}

/// A [`Convolution`] whose padding is an operand.
#[derive(Clone, Debug, Op)]
#[op(name = "stablehlo.dynamic_conv", pure, implements(Semantics))]
pub struct DynamicConv {
    /// The input.
    pub lhs: Value,
    /// The kernel.
    pub rhs: Value,
    /// For each axis of the window, the amounts before and after.
    pub padding: Value,
    /// The window's step along each axis. By default it is 1.
    pub window_strides: Option<Ints>,
    /// The distance to put between the input's elements.
    pub lhs_dilation: Option<Ints>,
    /// The distance to put between the kernel's elements.
    pub rhs_dilation: Option<Ints>,
    /// Whether the window is mirrored along each spatial axis.
    pub window_reversal: Option<Flags>,
    /// The role of each axis.
    pub dimension_numbers: ConvDims,
    /// The number of groups into which the input's features split.
    pub feature_group_count: i64,
    /// The number of groups into which the batch splits.
    pub batch_group_count: i64,
    /// For each operand, a hint on trading accuracy for speed.
    pub precision_config: Option<Vec<Precision>>,
}

impl DynamicConv {
    /// The same convolution with fixed padding.
    pub(crate) fn with_padding(self, padding: Option<Pairs>) -> Convolution {
        let Self { lhs, rhs, window_strides, lhs_dilation, rhs_dilation, window_reversal, .. } =
            self;
        let Self {
            dimension_numbers,
            feature_group_count,
            batch_group_count,
            precision_config,
            ..
        } = self;
        Convolution {
            lhs,
            rhs,
            window_strides,
            padding,
            lhs_dilation,
            rhs_dilation,
            window_reversal,
            dimension_numbers,
            feature_group_count,
            batch_group_count,
            precision_config,
        }
    }
}

impl Semantics for DynamicConv {
    fn define(&self, m: &Math) -> Result<Terms> {
        let spatial = self.dimension_numbers.input_spatial_dimensions.len();
        let amounts = m[self.padding].with_shape(&Shape::of(&[spatial, 2]))?.partial_ints()?;
        let known: Option<Vec<i64>> = amounts.into_iter().collect();
        let padding = known.as_ref().map(|amounts| Pairs(amounts.as_chunks().0.to_vec()));
        let result = self.clone().with_padding(padding).apply(m)?;
        let is_open =
            |axis: usize| self.dimension_numbers.output_spatial_dimensions.contains(&(axis as i64));
        let shape = Shape::new(
            result
                .dims()?
                .iter()
                .enumerate()
                .map(|(axis, &dim)| if is_open(axis) { Dim::UNKNOWN } else { dim }),
        );
        Ok(if known.is_some() { result } else { Term::unknown(result.dtype(), shape) }.into())
    }
}
