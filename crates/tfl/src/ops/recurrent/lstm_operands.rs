//! Positions among the operands of an [`Lstm`](crate::Lstm) or a
//! [`UnidirectionalSequenceLstm`](crate::UnidirectionalSequenceLstm). A plural name is the first of a run with one
//! operand per gate: input, forget, cell and output.

/// The weights for the input.
pub const DIRECT_WEIGHTS: usize = 1;
/// The weights for the last output.
pub const RECURRENT_WEIGHTS: usize = 5;
/// The weights for the cell state. The cell gate has none.
pub const PEEPHOLES: usize = 9;
/// The biases of the gates.
pub const BIASES: usize = 12;
/// The weights that project the output. Their bias follows.
pub const PROJECTION: usize = 16;
/// The last output.
pub const OUTPUT_STATE: usize = 18;
/// The cell state.
pub const CELL_STATE: usize = 19;
/// The gains of the layer norms, which an op of 20 operands lacks.
pub const NORMS: usize = 20;
