//! Space-to-depth for a first convolution on images. A TPU pads channels to a multiple of 128, so the
//! host moves blocks of pixels into the channels, and the convolution gets a stride of 1.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Anchor, Context, Pass, PassResult};
use tensorkiln_ir::tensor::{DType, Shape};
use tensorkiln_ir::{Ir, OpId, Owner, SymbolTable, Type, Use, Value};
use tensorkiln_tf_dialect::devices::{DEVICE, DeviceName};
use tensorkiln_tf_dialect::{self as tf, DataFormat, Padding};

use crate::builder::Builder;
use crate::passes::inner_first;
use crate::{ClusterFunc, Replicate};

/// Rewrites the first strided convolution of the first [`ClusterFunc`], and its input on the host.
pub static SPACE_TO_DEPTH: Pass = Pass::new(
    "tf-tpu-space-to-depth-pass",
    Anchor::Module,
    "Trade the stride of a TPU's first convolution for channels, on the host",
    run,
);

/// With a larger batch or more channels there is little to gain.
const MAX_SIZE: usize = 8;

fn run(ir: &mut Ir, module: OpId, _: &mut Context<'_>) -> PassResult {
    if let Some(plan) = Plan::of(ir, module) {
        plan.apply(ir);
    }
    Ok(())
}

fn sizes(ir: &Ir, value: Value) -> Option<[usize; 4]> {
    ir.ty(value).shape()?.sizes()?.try_into().ok()
}

struct Plan {
    function: OpId,
    convolution: OpId,
    /// The convolution's input and those that it is padded or cast from, the argument last.
    path: Vec<Value>,
    /// Where the host hands the images over, and the argument of a replicate that they become.
    sources: Vec<Use>,
    replicated: Option<Value>,
    block: usize,
    filter: [usize; 4],
    /// For height and width, the zeros before the filter.
    lead: [usize; 2],
    /// For height and width, the blocks of zeros before and after the image.
    margins: [[usize; 2]; 2],
}

impl Plan {
    fn of(ir: &Ir, module: OpId) -> Option<Self> {
        let call = *inner_first::<ClusterFunc>(ir, module).first()?;
        let callee = ir.callee(call)?;
        let mentions =
            ir.symbols_used_within(module).into_iter().filter(|&symbol| symbol == callee);
        let function =
            SymbolTable::of(ir, module).lookup(callee).filter(|_| mentions.count() == 1)?;
        let (convolution, fields, path, at) =
            inner_first::<tf::Conv2D>(ir, function).into_iter().find_map(|op| {
                let fields =
                    ir.get::<tf::Conv2D>(op).filter(|conv| conv.data_format == DataFormat::Nhwc)?;
                let earlier = |&value: &Value| {
                    ir.producer(value)
                        .map(|tf::Pad { input, .. }| input)
                        .or(ir.producer(value).map(|tf::Cast { x, .. }| x))
                };
                let path: Vec<Value> = std::iter::successors(Some(fields.input), earlier).collect();
                let at = ir
                    .arguments(ir.body(function)?)
                    .iter()
                    .position(|argument| Some(argument) == path.last())?;
                let [batch, .., channels] = sizes(ir, *path.last()?)?;
                (batch.max(channels) <= MAX_SIZE).then_some((op, fields, path, at))
            })?;
        let block = match fields.strides[..] {
            [1, down, across, 1] if down == across && down > 1 => down as usize,
            _ => return None,
        };
        let is_like = |user: OpId| {
            let agree = |name| ir.attrs(user).attr(name) == ir.attrs(convolution).attr(name);
            let is_gradient = ir.is::<tf::Conv2DBackpropFilter>(user)
                && ir.operands(user).len() == 3
                && sizes(ir, ir.result(user)) == sizes(ir, fields.filter);
            user == convolution
                || is_gradient && ["strides", "padding", "explicit_paddings"].into_iter().all(agree)
        };
        let is_private = path[1..].iter().all(|&value| ir.has_one_use(value))
            && ir.uses(path[0]).all(|used| used.index() == 0 && is_like(used.user));
        (is_private && fields.dilations.iter().all(|&dilation| dilation == 1)).then_some(())?;

        let filter = sizes(ir, fields.filter)?;
        let image = sizes(ir, *path.last()?)?;
        let mut lead = [0; 2];
        let mut margins = [[0; 2]; 2];
        for (axis, [before, after]) in padding(ir, &fields, &path, block)?.into_iter().enumerate() {
            let size = image[axis + 1];
            let taps = filter[axis];
            lead[axis] = taps.next_multiple_of(block) - taps;
            (size % block == 0 && (before + lead[axis]) % block == 0).then_some(())?;
            let windows = (before + size + after).checked_sub(taps)? / block + 1;
            let before = (before + lead[axis]) / block;
            let needed = windows + taps.div_ceil(block) - 1;
            margins[axis] = [before, needed.checked_sub(before + size / block)?];
        }
        let (sources, replicated) = sources(ir, Use::new(call, at))?;
        let fits = |used: &Use| sizes(ir, ir.operands(used.user)[used.index()]) == Some(image);
        sources.iter().all(fits).then_some(Self {
            function,
            convolution,
            path,
            sources,
            replicated,
            block,
            filter,
            lead,
            margins,
        })
    }

    fn apply(self, ir: &mut Ir) {
        let [batch, height, width, channels] =
            sizes(ir, self.path[self.path.len() - 1]).expect("it was checked");
        let mut folded =
            [batch, height / self.block, width / self.block, channels * self.block.pow(2)];
        let retype = |ir: &mut Ir, value, sizes: &[usize]| {
            ir.set_type(value, Type::tensor(Shape::of(sizes), ir.ty(value).element()))
        };
        for &used in &self.sources {
            let input = ir.operands(used.user)[used.index()];
            let fold = tf::SpaceToDepth {
                input,
                block_size: self.block as i64,
                data_format: DataFormat::Nhwc,
            };
            let producer = ir.defining_op(input).expect("an iterator gives it");
            let value = Builder::after(ir, producer).sized(fold, &folded, input);
            ir.set_operand(used, value);
        }
        self.replicated.into_iter().for_each(|argument| retype(ir, argument, &folded));

        let amounts = [[0, 0], self.margins[0], self.margins[1], [0, 0]];
        let mut own_padding = Some(amounts);
        for &value in self.path.iter().rev() {
            if let Some(pad) = ir.defining_op(value).filter(|&op| ir.is::<tf::Pad>(op)) {
                let paddings =
                    Builder::before(ir, pad).integers(DType::I32, &[4, 2], amounts.as_flattened());
                ir.set_operand(Use::new(pad, 1), paddings);
                folded =
                    std::array::from_fn(|axis| folded[axis] + amounts[axis][0] + amounts[axis][1]);
                own_padding = None;
            }
            retype(ir, value, &folded);
        }
        Func::update_type(ir, self.function);

        for user in Vec::from_iter(ir.users(self.path[0])) {
            self.restride(ir, user, own_padding);
            if user == self.convolution {
                let filter = ir.operands(user)[1];
                let filter = self.fold_filter(&mut Builder::before(ir, user), filter);
                ir.set_operand(Use::new(user, 1), filter);
            } else {
                self.unfold_gradient(ir, user);
            }
        }
    }

    fn restride(&self, ir: &mut Ir, op: OpId, amounts: Option<[[usize; 2]; 4]>) {
        let [down, across, ..] = self.folded_filter();
        let same = [down, across].map(|taps| [(taps - 1) / 2, taps / 2]);
        let (padding, explicit) = match amounts.filter(|amounts| *amounts != [[0; 2]; 4]) {
            None => (Padding::Valid, None),
            Some(_) if self.margins == same => (Padding::Same, None),
            Some(amounts) => (
                Padding::Explicit,
                Some(amounts.as_flattened().iter().map(|&amount| amount as i64).collect()),
            ),
        };
        let attrs = ir.attrs_mut(op);
        attrs.set("strides", vec![1_i64; 4]);
        attrs.set("padding", padding);
        if explicit.is_some() || attrs.contains("explicit_paddings") {
            attrs.set("explicit_paddings", explicit.unwrap_or(Vec::<i64>::new()));
        }
    }

    fn folded_filter(&self) -> [usize; 4] {
        let [height, width, inputs, outputs] = self.filter;
        [
            height.div_ceil(self.block),
            width.div_ceil(self.block),
            inputs * self.block.pow(2),
            outputs,
        ]
    }

    fn fold_filter(&self, b: &mut Builder, mut filter: Value) -> Value {
        let [down, across, _, outputs] = self.folded_filter();
        let block = self.block;
        if self.lead != [0, 0] {
            filter = b.pad(
                filter,
                &self.filter,
                &[[self.lead[0], 0], [self.lead[1], 0], [0, 0], [0, 0]],
                DType::I32,
            );
        }
        regroup(
            b,
            filter,
            [down, block, across, block, self.filter[2], outputs],
            self.folded_filter(),
        )
    }

    fn unfold_gradient(&self, ir: &mut Ir, op: OpId) {
        let [down, across, _, outputs] = self.folded_filter();
        let block = self.block;
        let inputs = self.filter[2];
        let gradient = ir.result(op);
        let users = Vec::from_iter(ir.uses(ir.result(op)));
        let filter_sizes = Builder::before(ir, op).vector(DType::I32, &self.folded_filter());
        ir.set_operand(Use::new(op, 1), filter_sizes);
        ir.set_type(
            gradient,
            Type::tensor(Shape::of(&self.folded_filter()), ir.ty(gradient).element()),
        );
        let mut b = Builder::after(ir, op);
        let padded = [down * block, across * block, inputs, outputs];
        let padded =
            regroup(&mut b, gradient, [down, across, block, block, inputs, outputs], padded);
        // TensorFlow slices from 0 here, which shifts the gradient by the zeros before the filter.
        let unfolded =
            b.slice(padded, &[self.lead[0], self.lead[1], 0, 0], &self.filter, DType::I32);
        users.into_iter().for_each(|used| ir.set_operand(used, unfolded));
    }
}

/// Sees `value` with the sizes `split`, swaps axes 1 and 2, and gives that the sizes `merged`.
fn regroup(b: &mut Builder, value: Value, mut split: [usize; 6], merged: [usize; 4]) -> Value {
    let shape = b.vector(DType::I64, &split);
    let x = b.sized(tf::Reshape { tensor: value, shape }, &split, value);
    split.swap(1, 2);
    let perm = b.vector(DType::I32, &[0, 2, 1, 3, 4, 5]);
    let tensor = b.sized(tf::Transpose { x, perm }, &split, value);
    let shape = b.vector(DType::I64, &merged);
    b.sized(tf::Reshape { tensor, shape }, &merged, value)
}

/// The zeros before and after height and width, which come from one `Pad` or the convolution itself.
fn padding(
    ir: &Ir,
    convolution: &tf::Conv2D,
    path: &[Value],
    stride: usize,
) -> Option<[[usize; 2]; 2]> {
    let pads: Vec<tf::Pad> = path.iter().filter_map(|&value| ir.producer(value)).collect();
    let amounts = match (&pads[..], convolution.padding) {
        ([pad], Padding::Valid) => ir.constant(pad.paddings)?.to_vec::<i64>(),
        ([], Padding::Valid) => vec![0; 8],
        ([], Padding::Explicit) => convolution.explicit_paddings.clone(),
        ([], Padding::Same) => {
            // The size is a multiple of the stride, or nothing comes of this.
            let total = |taps: usize| taps.saturating_sub(stride);
            let [down, across, ..] = sizes(ir, convolution.filter)?.map(total);
            return Some([down, across].map(|total| [total / 2, total.div_ceil(2)]));
        }
        _ => return None,
    };
    let amounts: Vec<usize> =
        amounts.into_iter().map(|amount| amount.try_into().ok()).collect::<Option<_>>()?;
    let [0, 0, top, bottom, left, right, 0, 0] = amounts[..] else { return None };
    Some([[top, bottom], [left, right]])
}

/// The operands that bring the images for `operand` straight from an iterator on the host, and the
/// argument of a replicate if they come through one.
fn sources(ir: &Ir, operand: Use) -> Option<(Vec<Use>, Option<Value>)> {
    let value = *ir.operands(operand.user).get(operand.index())?;
    let (uses, argument) = match ir.owner(value) {
        Owner::Result(..) => (vec![operand], None),
        Owner::Argument(block, at) => {
            let op = ir.block_owner(block).filter(|_| ir.has_one_use(value))?;
            let replicate =
                ir.get::<Replicate>(op).filter(|replicate| replicate.devices.is_some())?;
            let start: usize = replicate.inputs().take(at).map(<[_]>::len).sum();
            let count = replicate.inputs().nth(at)?.len();
            ((start..start + count).map(|index| Use::new(op, index)).collect(), Some(value))
        }
    };
    let is_from_host = |used: &Use| {
        let producer = ir.defining_op(ir.operands(used.user)[used.index()]);
        let iterator = producer.filter(|&op| ir.name(op) == "tf.IteratorGetNext");
        let device =
            iterator.and_then(|op| DeviceName::parse(&ir.attrs(op).get::<String>(DEVICE)?));
        device.is_some_and(|device| device.is("CPU"))
    };
    uses.iter().all(is_from_host).then_some((uses, argument))
}
