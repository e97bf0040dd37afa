//! Builds small networks, and checks what the passes make of them.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};
use tensorkiln_ir::dialects::arith;
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::pass::{Pass, Pipeline};
use tensorkiln_ir::tensor::{DType, Dim, Shape, Tensor};
use tensorkiln_ir::transforms::CSE;
use tensorkiln_ir::{At, BlockId, Interpreter, Ir, Location, Op, OpId, OpState, Type, Value};
use tensorkiln_tfl::builtin::Builtin;
use tensorkiln_tfl::{self as tfl, Activation, Padding};

/// Each case builds a network, and says how many of its ops the module's `PASSES` must remove.
macro_rules! cases {
    ($($name:ident removes $removed:literal: |$net:ident| $body:expr;)*) => {
        proptest! {
            $(#[test]
            fn $name(seed: [u8; 32]) {
                let mut $net = Net::new(seed);
                let outputs = $body;
                prop_assert_eq!($net.optimize(&outputs, PASSES), $removed);
            })*
        }
    };
}
pub(crate) use cases;

pub(crate) struct Net {
    ir: Ir,
    function: OpId,
    block: BlockId,
    inputs: Vec<Tensor>,
    runner: TestRunner,
}

impl Net {
    pub(crate) fn new(seed: [u8; 32]) -> Self {
        let mut ir = Ir::new();
        let (function, block) = Func::append(&mut ir, "main", &[]);
        Self {
            ir,
            function,
            block,
            inputs: Vec::new(),
            runner: TestRunner::new_with_rng(
                Default::default(),
                TestRng::from_seed(RngAlgorithm::ChaCha, &seed),
            ),
        }
    }

    fn draw<S: Strategy>(&mut self, strategy: S) -> S::Value {
        strategy.new_tree(&mut self.runner).unwrap().current()
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.draw(0..choices.len())]
    }

    fn random(&mut self, sizes: &[usize]) -> Tensor {
        let values = (0..sizes.iter().product()).map(|_: usize| self.draw(-4.0..4.0_f32));
        Tensor::from_values(DType::F32, sizes, values.collect()).unwrap()
    }

    pub(crate) fn input(&mut self, sizes: &[usize]) -> Value {
        let values = self.random(sizes);
        self.inputs.push(values);
        self.ir.add_argument(
            self.block,
            Type::tensor(Shape::of(sizes), DType::F32),
            Location::UNKNOWN,
        )
    }

    pub(crate) fn image(&mut self) -> Value {
        self.input(&[2, 6, 6, 3])
    }

    pub(crate) fn sizes(&self, value: Value) -> Vec<usize> {
        self.ir.ty(value).shape().unwrap().sizes().unwrap()
    }

    fn constant(&mut self, tensor: Tensor) -> Value {
        let op = self.ir.insert(At::End(self.block), arith::constant(tensor.into()));
        self.ir.result(op)
    }

    pub(crate) fn weights(&mut self, sizes: &[usize]) -> Value {
        let values = self.random(sizes);
        self.constant(values)
    }

    pub(crate) fn splat(&mut self, value: f64, sizes: &[usize]) -> Value {
        self.constant(Tensor::scalar(DType::F32, value).splat(sizes).unwrap())
    }

    pub(crate) fn floats(&mut self, values: &[f32]) -> Value {
        self.constant(Tensor::vector(DType::F32, values.to_vec()))
    }

    pub(crate) fn ints(&mut self, values: &[i64]) -> Value {
        self.constant(Tensor::vector(DType::I32, values.to_vec()))
    }

    pub(crate) fn pairs(&mut self, pairs: &[[i64; 2]]) -> Value {
        self.constant(Tensor::from_values(DType::I32, &[pairs.len(), 2], pairs.concat()).unwrap())
    }

    pub(crate) fn op(&mut self, op: impl Op) -> Value {
        let op = self.ir.insert(At::End(self.block), OpState::of(op));
        self.ir.insert_result(op, 0, self.ir.infer_types(op).unwrap()[0])
    }

    /// Adds an op that has `count` results.
    fn results(&mut self, op: impl Op, count: usize, dtype: DType) -> Vec<Value> {
        let unranked = vec![Type::tensor(Shape::UNRANKED, dtype); count];
        let op = self.ir.insert(At::End(self.block), OpState::of(op).returning(&unranked));
        let results = self.ir.results(op).to_vec();
        for (&result, ty) in results.iter().zip(self.ir.infer_types(op).unwrap()) {
            self.ir.set_type(result, ty);
        }
        results
    }

    pub(crate) fn last_result(&mut self, op: impl Op, count: usize, dtype: DType) -> Value {
        self.results(op, count, dtype)[count - 1]
    }

    pub(crate) fn split(&mut self, value: Value, axis: i64, count: usize) -> Vec<Value> {
        let split_dim = self.constant(Tensor::scalar(DType::I32, axis));
        self.results(tfl::Split { split_dim, value, num_splits: count as i32 }, count, DType::F32)
    }

    /// Applies a binary op to `x` and one number.
    pub(crate) fn with<T: Op>(
        &mut self,
        op: fn(Value, Value) -> T,
        x: Value,
        number: f64,
    ) -> Value {
        let number = self.splat(number, &[]);
        self.op(op(x, number))
    }

    /// Applies a binary op to `x` and random weights.
    pub(crate) fn by<T: Op>(
        &mut self,
        op: fn(Value, Value) -> T,
        x: Value,
        sizes: &[usize],
    ) -> Value {
        let weights = self.weights(sizes);
        self.op(op(x, weights))
    }

    pub(crate) fn reshape(&mut self, input: Value, sizes: &[i64]) -> Value {
        let shape = self.ints(sizes);
        self.op(tfl::Reshape { input, shape })
    }

    pub(crate) fn transpose(&mut self, input: Value, order: &[i64]) -> Value {
        let perm = self.ints(order);
        self.op(tfl::Transpose { input, perm })
    }

    pub(crate) fn mean(&mut self, input: Value, axes: &[i64], keep_dims: bool) -> Value {
        let axes = self.ints(axes);
        self.op(tfl::Mean { input, axes, keep_dims })
    }

    pub(crate) fn pad(&mut self, input: Value, amounts: [i64; 2]) -> Value {
        let padding = self.pairs(&[[0, 0], amounts, amounts, [0, 0]]);
        self.op(tfl::Pad { input, padding })
    }

    /// A 3 × 3 convolution to three channels, ordinary or depthwise.
    pub(crate) fn conv(&mut self, input: Value, padding: Padding, stride: i32) -> Value {
        let stride_h = stride;
        let stride_w = stride;
        let dilation_h_factor = 1;
        let dilation_w_factor = 1;
        let bias = self.weights(&[3]);
        let activation = Activation::None;
        if self.pick(&[true, false]) {
            let filter = self.weights(&[3, 3, 3, 3]);
            return self.op(tfl::Conv2d {
                input,
                filter,
                bias,
                padding,
                stride_h,
                stride_w,
                dilation_h_factor,
                dilation_w_factor,
                activation,
            });
        }
        let filter = self.weights(&[1, 3, 3, 3]);
        let depth_multiplier = 1;
        self.op(tfl::DepthwiseConv2d {
            input,
            filter,
            bias,
            padding,
            stride_h,
            stride_w,
            dilation_h_factor,
            dilation_w_factor,
            depth_multiplier,
            activation,
        })
    }

    pub(crate) fn no_value(&mut self) -> Value {
        let op = self.ir.build(
            At::End(self.block),
            &Location::UNKNOWN,
            tfl::NoValue { value: () },
            &[Type::none()],
        );
        self.ir.result(op)
    }

    pub(crate) fn state(&mut self, sizes: &[usize]) -> Value {
        let ty = Type::tensor(Shape::of(sizes), DType::F32);
        let op = self.ir.build(At::End(self.block), &Location::UNKNOWN, tfl::State {}, &[ty]);
        self.ir.result(op)
    }

    pub(crate) fn dense(&mut self, input: Value, filter: Value) -> Value {
        let bias = self.no_value();
        let weights_format = tfl::WeightsFormat::Default;
        self.op(tfl::FullyConnected {
            asymmetric_quantize_inputs: None,
            input,
            filter,
            bias,
            activation: Activation::None,
            weights_format,
            keep_num_dims: true,
        })
    }

    /// Any kind of layer that keeps the shape of an [`image`](Self::image).
    pub(crate) fn layer(&mut self, input: Value) -> Value {
        match self.pick(&[0, 1, 2, 3]) {
            0 => {
                let filter = self.weights(&[3, 3]);
                self.dense(input, filter)
            }
            1 => {
                let output_shape = self.ints(&[2, 6, 6, 3]);
                let weights = self.weights(&[3, 2, 2, 3]);
                let bias = self.no_value();
                let padding = Padding::Same;
                let activation = Activation::None;
                self.op(tfl::TransposeConv {
                    output_shape,
                    weights,
                    input,
                    bias,
                    padding,
                    stride_h: 1,
                    stride_w: 1,
                    activation,
                })
            }
            _ => self.conv(input, Padding::Same, 1),
        }
    }

    /// Makes some sizes of the inputs unknown, and infers the other types anew.
    pub(crate) fn forget_sizes(&mut self) {
        for argument in self.ir.arguments(self.block).to_vec() {
            let sizes = self.sizes(argument).into_iter();
            let dims = sizes.map(|size| self.pick(&[Dim::new(size), Dim::UNKNOWN]));
            let ty = Type::tensor(Shape::new(dims), DType::F32);
            self.ir.set_type(argument, ty);
        }
        for op in Vec::from_iter(self.ir.ops(self.block)) {
            let types = self.ir.infer_types(op).unwrap_or_default();
            for (result, ty) in self.ir.results(op).to_vec().into_iter().zip(types) {
                self.ir.set_type(result, ty);
            }
        }
    }

    fn finish(&mut self, outputs: &[Value]) {
        self.ir.build(
            At::End(self.block),
            &Location::UNKNOWN,
            Return { operands: outputs.to_vec() },
            &[],
        );
        Func::update_type(&mut self.ir, self.function);
    }

    fn assert_same_results(&self, before: &Ir) {
        let [wanted, found] =
            [before, &self.ir].map(|ir| Interpreter::new(ir).run("main", &self.inputs).unwrap());
        for (wanted, found) in wanted.iter().zip(&found) {
            assert_eq!(wanted.sizes(), found.sizes());
            let wanted = wanted.to_vec::<f32>();
            let found = found.to_vec::<f32>();
            let largest = wanted
                .iter()
                .filter(|number| number.is_finite())
                .fold(1.0_f32, |most, it| most.max(it.abs()));
            let agree =
                wanted.iter().zip(&found).all(|(a, b)| a == b || (a - b).abs() <= 2e-4 * largest);
            assert!(agree, "{before}became\n{}", self.ir);
        }
    }

    /// Checks that changing layouts keeps the results and is final. Gives the number of transposes
    /// that the fusions alone leave, and the number after it.
    pub(crate) fn minimize_transposes(mut self, outputs: &[Value]) -> [usize; 2] {
        self.finish(outputs);
        let before = self.ir.clone();
        let mut run = |pass| {
            Pipeline::of(&[pass, &CSE, &tfl::passes::RUNTIME_VERIFY]).run(&mut self.ir).unwrap();
            let ops = self.ir.walk(self.function).into_iter();
            (ops.filter(|&op| self.ir.is::<tfl::Transpose>(op)).count(), self.ir.to_string())
        };
        let (fused, _) = run(&tfl::passes::OPTIMIZE);
        let (left, once) = run(&tfl::passes::MINIMIZE_TRANSPOSES);
        let (_, twice) = run(&tfl::passes::MINIMIZE_TRANSPOSES);
        assert!(once == twice, "{once}became\n{twice}");
        self.assert_same_results(&before);
        [fused, left]
    }

    /// Checks that `edit` keeps the interpreter's results.
    pub(crate) fn change(mut self, outputs: &[Value], edit: impl FnOnce(&mut Ir)) {
        self.finish(outputs);
        let before = self.ir.clone();
        edit(&mut self.ir);
        self.assert_same_results(&before);
    }

    /// Runs the passes, checks that the interpreter's results stay, and gives how many `tfl` ops went.
    pub(crate) fn optimize(mut self, outputs: &[Value], passes: &[&'static Pass]) -> isize {
        self.finish(outputs);
        let before = self.ir.clone();
        Pipeline::of(passes).run(&mut self.ir).unwrap();

        self.assert_same_results(&before);
        let count = |ir: &Ir| {
            ir.walk(ir.root()).into_iter().filter(|&op| Builtin::of(ir, op).is_some()).count()
                as isize
        };
        count(&before) - count(&self.ir)
    }
}
