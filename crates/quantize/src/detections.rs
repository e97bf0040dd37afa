//! The outputs of a detector. Its rows change places when scores are nearly equal, and the faint ones come and go,
//! so two runs are compared by pairing their clear detections.

use tensorkiln_ir::tensor::{DType, Tensor};
use tensorkiln_ir::{Ir, OpId};

use crate::Backend;

/// The score from which a detection is clear.
const CLEAR: f32 = 0.3;
/// How far it must also lie above the score at which the list is cut off.
const MARGIN: f32 = 0.1;
/// The intersection over union from which two boxes are of one object.
const SAME_OBJECT: f32 = 0.5;

/// How an op lists what it has detected. Its results are boxes, classes, scores, and their number.
#[derive(Clone, Copy, Debug)]
pub struct DetectionList {
    /// The rows that each detection fills.
    pub rows_each: usize,
    /// The least score that is listed.
    pub threshold: f32,
}

/// Where the results of an op that lists detections are among the outputs of a function.
pub struct Detections {
    list: DetectionList,
    positions: [usize; 4],
}

#[derive(Clone, Copy, Default)]
struct Row {
    corners: [f32; 4],
    class: f32,
    score: f32,
}

impl Row {
    fn overlap(&self, other: &Self) -> f32 {
        let area = |[top, left, bottom, right]: [f32; 4]| {
            (bottom - top).max(0.0) * (right - left).max(0.0)
        };
        let [a, b] = [self.corners, other.corners];
        let common = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
        if a == b { 1.0 } else { common / (area(a) + area(b) - common) }
    }

    fn partner(&self, rows: &[Self]) -> Option<Self> {
        let alike = |row: &&Self| row.class == self.class && self.overlap(row) >= SAME_OBJECT;
        rows.iter()
            .filter(alike)
            .max_by(|a, b| self.overlap(a).total_cmp(&self.overlap(b)))
            .copied()
    }
}

impl Detections {
    /// The detections of `function`, if it returns all results of an op that lists some.
    pub fn of(ir: &Ir, backend: &dyn Backend, function: OpId) -> Option<Self> {
        let outputs = ir.yielded(ir.body(function)?);
        outputs.iter().find_map(|&output| {
            let op = ir.defining_op(output)?;
            let list = backend.detection_list(ir, op)?;
            let position = |result| outputs.iter().position(|output| output == result);
            let positions: Vec<usize> =
                ir.results(op).iter().map(position).collect::<Option<_>>()?;
            Some(Self { list, positions: positions.try_into().ok()? })
        })
    }

    /// The number of rows that the op has filled.
    fn filled(&self, outputs: &[Tensor]) -> usize {
        let count = outputs[self.positions[3]].uniform_value().unwrap_or(0.0) as usize;
        count.saturating_mul(self.list.rows_each)
    }

    /// Puts zeros in the rows that hold no detection, since a runtime may leave anything there.
    pub fn clear_unused_rows(&self, outputs: &mut [Tensor]) {
        let filled = self.filled(outputs);
        for (&at, width) in self.positions.iter().zip([4, 1, 1]) {
            let mut numbers = outputs[at].to_vec::<f32>();
            numbers.iter_mut().skip(filled.saturating_mul(width)).for_each(|number| *number = 0.0);
            if let Ok(cleared) = Tensor::from_values(DType::F32, outputs[at].sizes(), numbers) {
                outputs[at] = cleared;
            }
        }
    }

    /// The filled rows, and the score from which one is clear.
    fn rows(&self, outputs: &[Tensor]) -> (Vec<Row>, f32) {
        let [boxes, classes, scores, _] = self.positions.map(|at| outputs[at].to_vec::<f32>());
        let all = boxes.as_chunks().0.iter().zip(classes).zip(&scores).take(self.filled(outputs));
        let rows =
            Vec::from_iter(all.map(|((&corners, class), &score)| Row { corners, class, score }));
        let last = rows.iter().step_by(self.list.rows_each.max(1)).next_back();
        let is_full = rows.len() == scores.len();
        let cutoff = last.filter(|_| is_full).map_or(self.list.threshold, |row| row.score);
        (rows, CLEAR.max(cutoff + MARGIN))
    }

    /// Both lists of outputs, with a row for each detection that is clear in either. Where the other lacks
    /// it, that has zeros. If none is clear, only the scores are left, which are sorted.
    pub fn paired(&self, outputs: [&[Tensor]; 2]) -> [Vec<Tensor>; 2] {
        let [(expected, first), (found, second)] = outputs.map(|outputs| self.rows(outputs));
        let clear = first.max(second);
        let lacking = |row: &Row| Row { class: row.class, ..Row::default() };
        let wanted = expected.iter().filter(|row| row.score >= clear);
        let wanted = wanted.map(|row| [*row, row.partner(&found).unwrap_or_else(|| lacking(row))]);
        let invented =
            found.iter().filter(|row| row.score >= clear && row.partner(&expected).is_none());
        let pairs = Vec::from_iter(wanted.chain(invented.map(|row| [lacking(row), *row])));
        [0, 1].map(|side| {
            // An empty output would read as one that has no value right.
            let blank = pairs.is_empty().then(Row::default);
            let rows = pairs.iter().map(|pair| pair[side]).chain(blank);
            let scores = match blank {
                Some(_) => outputs[side][self.positions[2]].to_vec(),
                None => rows.clone().map(|row| row.score).collect(),
            };
            let columns = [
                rows.clone().flat_map(|row| row.corners).collect(),
                rows.clone().map(|row| row.class).collect(),
                scores,
                vec![rows.filter(|row| row.score != 0.0).count() as f32],
            ];
            let mut all = outputs[side].to_vec();
            for (at, column) in self.positions.into_iter().zip(columns) {
                all[at] = Tensor::vector::<f32>(DType::F32, column);
            }
            all
        })
    }
}
