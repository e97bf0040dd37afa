//! Winograd's convolution (Lavin and Gray, 2016), for 3 by 3 filters of floats. Each tile of the image is evaluated
//! at some points, multiplied there by the filter's values, and interpolated. All five steps are plain products.
//!
//! A tile of 4 by 4 results takes a quarter of the multiplications, and weights of four times the size. Its
//! rounding errors are about ten times those of the direct sum.

use tensorkiln_ir::tensor::{Contraction, DType, Result, Tensor, Term, Window};

use super::{Array, Lowerer};
use crate::graph::Node;
use crate::program::layout::{Direction, same_axes};

const TAPS: usize = 3;
/// The finite interpolation points; infinity is one more. Small ones keep the errors small.
const POINTS: [f64; 5] = [0.0, 1.0, -1.0, 0.5, -2.0];
/// With fewer channels the transforms take most of the time.
const MIN_CHANNELS: usize = 32;
/// A step of a transform takes as long as so many multiply-adds of a large product, with its loads and stores.
const TRANSFORM_COST: usize = 3;
/// Fetching a weight takes as long as so many multiply-adds.
const WEIGHT_COST: usize = 32;

/// The matrices of the algorithm that gives so many `results` along an axis, by Toom and Cook's construction.
struct Transforms {
    /// `[points, points]`
    image: Vec<Vec<f64>>,
    /// `[points, taps]`
    filter: Vec<Vec<f64>>,
    /// `[results, points]`
    result: Vec<Vec<f64>>,
}

impl Transforms {
    fn new(results: usize) -> Self {
        let count = results + TAPS - 1;
        let finite = &POINTS[..count - 1];
        let others = |at: usize| {
            finite
                .iter()
                .enumerate()
                .filter(move |&(other, _)| other != at)
                .map(|(_, &point)| point)
        };
        // The coefficients of the polynomial that is 0 at all other points.
        let vanishing = |at: usize| {
            let mut one = vec![0.0; count];
            one[0] = 1.0;
            others(at).fold(one, |product, root| {
                (0..count)
                    .map(|power| {
                        power.checked_sub(1).map_or(0.0, |lower| product[lower])
                            - root * product[power]
                    })
                    .collect()
            })
        };
        // At infinity a polynomial has its leading coefficient.
        let power = |at: usize, power: usize, length: usize| match finite.get(at) {
            Some(point) => point.powi(power as i32),
            None => f64::from(power + 1 == length),
        };
        let divisor = |at: usize| {
            finite.get(at).map_or(1.0, |point| others(at).map(|other| point - other).product())
        };
        Self {
            image: (0..count).map(vanishing).collect(),
            filter: (0..count)
                .map(|at| (0..TAPS).map(|tap| power(at, tap, TAPS) / divisor(at)).collect())
                .collect(),
            result: (0..results)
                .map(|row| (0..count).map(|at| power(at, row, results)).collect())
                .collect(),
        }
    }
}

fn matrix(dtype: DType, rows: &[Vec<f64>]) -> Result<Tensor> {
    Tensor::from_values(dtype, &[rows.len(), rows[0].len()], rows.concat())
}

/// The side of the tiles with which `result` is computed fastest, unless the direct sum is about as fast.
pub(super) fn tile_size(
    windows: &[Window],
    filter: &Tensor,
    input: &[usize],
    result: &Node,
) -> Option<usize> {
    let (&[batch, height, width, outputs], &[TAPS, TAPS, inputs, _]) =
        (&result.sizes[..], filter.sizes())
    else {
        return None;
    };
    let is_plain =
        |window: &Window| [window.stride, window.dilation, window.input_dilation] == [1; 3];
    if result.dtype != DType::F32
        || !windows.iter().all(is_plain)
        || input[3] != inputs
        || inputs.min(outputs) < MIN_CHANNELS
    {
        return None;
    }
    let cost = |side: usize| {
        let points = side + TAPS - 1;
        let tiles = batch * (height / side) * (width / side);
        let transforms = 2 * points.pow(3) * inputs + side * points * (points + side) * outputs;
        tiles.max(WEIGHT_COST) * points * points * inputs * outputs
            + tiles * transforms * TRANSFORM_COST
    };
    let direct = (batch * height * width).max(WEIGHT_COST) * TAPS * TAPS * inputs * outputs;
    let sides = [2, 4].into_iter().filter(|side| height % side == 0 && width % side == 0);
    let side = sides.min_by_key(|&side| cost(side)).filter(|&side| 5 * cost(side) < 4 * direct)?;
    // One infinite weight would spoil all the values of its filter.
    filter.elements::<f32>().iter().all(|weight| weight.is_finite()).then_some(side)
}

impl Lowerer<'_> {
    /// `x` is stored with its padding.
    pub(super) fn winograd(
        &mut self,
        x: &Array,
        filter: &Tensor,
        side: usize,
        result: &Node,
    ) -> Result<Array> {
        let transforms = Transforms::new(side);
        let points = side + TAPS - 1;
        let [batch, down, across] =
            [result.sizes[0], result.sizes[1] / side, result.sizes[2] / side];
        let [inputs, outputs] = [2, 3].map(|axis| filter.sizes()[axis]);
        let evaluate = self.constant(&matrix(DType::F32, &transforms.image)?)?;
        let interpolate = self.constant(&matrix(DType::F32, &transforms.result)?)?;
        let along = |size: usize, axis: usize| (size, vec![(axis, 1)]);
        let tiles = |count: usize, axis: usize| (count, vec![(axis, side as isize)]);

        // [batch, down, point, column, channel]
        let axes = [
            along(batch, 0),
            tiles(down, 1),
            along(points, 1),
            along(x.sizes[2], 2),
            along(inputs, 3),
        ];
        let rows = self.transformed(&x.along(&[], &axes), 2, &evaluate);
        // [batch, down, across, point, point, channel]
        let axes = [
            along(batch, 0),
            along(down, 1),
            tiles(across, 3),
            along(points, 2),
            along(points, 3),
            along(inputs, 4),
        ];
        let values = self.transformed(&rows.along(&[], &axes), 4, &evaluate);

        let on_taps = Term::from(matrix(DType::F32, &transforms.filter)?);
        let second_axis = || Contraction { batch: Vec::new(), summed: vec![[1, 1]] };
        let weights =
            on_taps.dot(&on_taps.dot(&filter.clone().into(), second_axis())?, second_axis())?;
        let weights = self.constant(&weights.tensor()?.computed())?;
        let mut axes = Vec::from_iter(
            same_axes(&values.sizes[..5]).into_iter().map(|(size, own)| (size, [own, Vec::new()])),
        );
        (0..2).for_each(|axis| axes[3 + axis].1[1] = vec![(axis, 1)]);
        axes.extend([
            (outputs, [Vec::new(), vec![(3, 1)]]),
            (inputs, [vec![(5, 1)], vec![(2, 1)]]),
        ]);
        let products = self.sum_of_products([&values, &weights], &axes);

        // [batch, down, row, across, point, channel]
        let rows = self.transformed(&products, 3, &interpolate);
        let axes = [
            along(batch, 0),
            along(down, 1),
            along(side, 3),
            along(across, 2),
            along(points, 4),
            along(outputs, 5),
        ];
        let whole = self.transformed(&rows.along(&[], &axes), 4, &interpolate);
        Ok(self.reshaped(&whole, &result.sizes))
    }

    /// `matrix` times `x` along `axis`.
    fn transformed(&mut self, x: &Array, axis: usize, matrix: &Array) -> Array {
        let mut axes = Vec::from_iter(
            same_axes(&x.sizes).into_iter().map(|(size, own)| (size, [Vec::new(), own])),
        );
        let (length, [_, own]) =
            std::mem::replace(&mut axes[axis], (matrix.sizes[0], [vec![(0, 1)], Vec::new()]));
        axes.push((length, [vec![(1, 1)], own]));
        self.sum_of_products([matrix, x], &axes)
    }

    /// Only the last of `axes` is summed.
    fn sum_of_products(
        &mut self,
        operands: [&Array; 2],
        axes: &[(usize, [Direction; 2])],
    ) -> Array {
        let sizes = Vec::from_iter(axes[..axes.len() - 1].iter().map(|(size, _)| *size));
        self.product(operands, axes, sizes.len(), DType::F32, &sizes)
    }
}
