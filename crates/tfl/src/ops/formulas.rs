//! The ops that need only their operands, a few attributes and a one-line definition.

use tensorkiln_ir::interfaces::Quantization;
use tensorkiln_ir::tensor::{Band, Binary, Dim, Unary};

use super::Activation;
use super::prelude::*;

/// The kernel of `l2_normalization` divides by no less.
const LEAST_NORM: f64 = 1e-6;

formulas! { OPS, "tfl.", m;
    /// The numbers that quantized or narrow elements stand for.
    #[op(with = Builtin::new(Opcode::Dequantize), with = Quantization::Cast)]
    Dequantize "dequantize"(input) = input.convert(F32);
    /// Rounds to the result's quantized type.
    #[op(with = Builtin::new(Opcode::Quantize), with = Quantization::Cast)]
    Quantize "quantize"(input) = input.convert(F32);
    /// Rounds to the nearest of `2^num_bits` steps that cover about `min` to `max`, and include 0.
    #[op(with = Quantization::Fake, with = Builtin::new(Opcode::FakeQuant)
        .options(OptionsTable::FakeQuant, &[
            Slot::Float("min"), Slot::Float("max"), Slot::Int("num_bits"), Slot::Bool("narrow_range"),
        ]))]
    FakeQuant "fake_quant"(input) { min: f32, max: f32, num_bits: i32, narrow_range: bool } =
        input.fake_quantize([&input.literal(min.into()), &input.literal(max.into())], num_bits.into(), narrow_range);
    /// Its operand, which a file may store sparsely.
    #[op(with = Builtin::new(Opcode::Densify))]
    Densify "densify"(input) = Ok(input.clone());

    /// Scales negative elements by `alpha`, which broadcasts.
    #[op(with = Builtin::new(Opcode::Prelu))]
    Prelu "prelu"(input, alpha) = input.leaky_relu(alpha);
    /// Limits each element to `0..=1`.
    #[op(with = Builtin::new(Opcode::Relu0To1))]
    Relu0To1 "relu_0_to_1"(x) = x.clamp(0.0, 1.0);
    /// Divides each vector along the last axis by its length.
    #[op(with = Builtin::new(Opcode::L2Normalization)
        .options(OptionsTable::L2Norm, &[Activation::SLOT]))]
    L2Normalization "l2_normalization"(input) = {
        let norm = input.square()?.reduce(Binary::Add, &[input.axis(-1)?], true)?.unary(Unary::Sqrt)?;
        input.div(&norm.max(&norm.literal(LEAST_NORM))?)
    };
    /// Picks from two tensors of one shape. A condition of rank 1 picks whole rows.
    #[op(with = Builtin::new(Opcode::Select))]
    Select "select"(condition, x, y) = x.select_rows(condition, y);

    /// The number of axes.
    #[op(with = Builtin::new(Opcode::Rank))]
    Rank "rank"(input) = Ok(Term::of_size(I32, Dim::new(input.rank()?)));
    /// Zeros, in the operand's shape and type.
    #[op(with = Builtin::new(Opcode::ZerosLike))]
    ZerosLike "zeros_like"(input) = input.literal(0.0).broadcast_to(input.dims()?);
    /// The shape that tensors of two shapes broadcast to.
    #[op(with = Builtin::new(Opcode::BroadcastArgs))]
    BroadcastArgs "broadcast_args"(s0, s1) = s0.broadcast_sizes(s1);
    /// Puts `dilations[axis] - 1` copies of a scalar between the neighbours along each axis.
    #[op(with = Builtin::new(Opcode::Dilate))]
    Dilate "dilate"(input, dilations, padding_value) = (0..).zip(dilations.sizes()?)
        .try_fold(input.clone(), |x, (axis, step)| x.dilate(x.axis(axis)?, step.saturating_sub(1), padding_value));

    /// Picks rows.
    #[op(with = Builtin::new(Opcode::EmbeddingLookup))]
    EmbeddingLookup "embedding_lookup"(lookup, value) = value.gather(lookup, 0, 0);
    /// The slices whose leading positions the last axis of `indices` gives.
    #[op(with = Builtin::new(Opcode::GatherNd))]
    GatherNd "gather_nd"(params, indices) = params.gather_nd(indices);
    /// Sums `updates` into zeros, where [`GatherNd`] would read them.
    #[op(with = Builtin::new(Opcode::ScatterNd))]
    ScatterNd "scatter_nd"(indices, updates, shape) =
        updates.literal(0.0).broadcast_to(&shape.to_dims()?)?.scatter_nd(indices, updates, Some(Binary::Add));
    /// A tensor that holds `default_value` except at the listed places.
    #[op(with = Builtin::new(Opcode::SparseToDense)
        .options(OptionsTable::SparseToDense, &[Slot::Bool("validate_indices")]))]
    SparseToDense "sparse_to_dense"(sparse_indices, output_shape, sparse_values, default_value) =
        default_value.densify(sparse_indices, output_shape, sparse_values);
    /// The sum of the rows that have each id. The ids ascend from 0 without a gap.
    #[op(with = Builtin::new(Opcode::SegmentSum))]
    SegmentSum "segment_sum"(input, segment_ids) = input.sorted_segments(Binary::Add, segment_ids);
    /// Reverses the start of each sequence.
    #[op(with = Builtin::new(Opcode::ReverseSequence)
        .options(OptionsTable::ReverseSequence, &[Slot::Int("seq_dim"), Slot::Int("batch_dim")]))]
    ReverseSequence "reverse_sequence"(input, seq_lengths) { seq_dim: i32, batch_dim: i32 } =
        input.reverse_sequences(seq_lengths, seq_dim.into(), batch_dim.into());
    /// Square matrices with these diagonals.
    #[op(with = Builtin::new(Opcode::MatrixDiag))]
    MatrixDiag "matrix_diag"(diagonal) = diagonal.to_diagonal_matrices();
    /// Replaces the main diagonals.
    #[op(with = Builtin::new(Opcode::MatrixSetDiag))]
    MatrixSetDiag "matrix_set_diag"(input, diagonal) = input.with_band(Band::default(), diagonal);
    /// How many of the boundaries each element reaches.
    #[op(with = Builtin::new(Opcode::Bucketize)
        .options(OptionsTable::Bucketize, &[Slot::Floats("boundaries")]))]
    Bucketize "bucketize"(input) { boundaries: Vec<f32> } = input.bucketize(boundaries);

    /// The position of each element that is not zero, as a row.
    #[op(with = Builtin::new(Opcode::Where))]
    Where "where"(condition) = condition.nonzero();
    /// The distinct elements of a vector, and the position among those of each element.
    #[op(results = 2)]
    #[op(with = Builtin::new(Opcode::Unique).options(OptionsTable::Unique, &[Slot::ResultType]))]
    Unique "unique"(input) = input.unique(m.result_dtype_at(1)?).map(Vec::from);
    /// The positions of the best boxes that overlap no better one, padded with zeros, and their number.
    #[op(results = 2, with = Builtin::new(Opcode::NonMaxSuppressionV4))]
    NonMaxSuppressionV4 "non_max_suppression_v4"(boxes, scores, max_output_size, iou_threshold, score_threshold) = {
        let scalars = [max_output_size, iou_threshold, score_threshold, &scores.literal(0.0)];
        boxes.suppress(scores, scalars, true).map(|[positions, _, count]| vec![positions, count])
    };
    /// [`NonMaxSuppressionV4`] in which overlap may lower scores, which it also gives.
    #[op(results = 3, with = Builtin::new(Opcode::NonMaxSuppressionV5))]
    NonMaxSuppressionV5 "non_max_suppression_v5"(
        boxes, scores, max_output_size, iou_threshold, score_threshold, soft_nms_sigma
    ) = {
        let scalars = [max_output_size, iou_threshold, score_threshold, soft_nms_sigma];
        boxes.suppress(scores, scalars, true).map(Vec::from)
    };

    /// Half the spectrum along the last two axes, whose lengths are powers of two.
    #[op(with = Builtin::new(Opcode::Rfft2d))]
    Rfft2d "rfft2d"(input, fft_length) = input.real_spectrum(&fft_length.sizes()?);
    /// The real part.
    #[op(with = Builtin::new(Opcode::Real))]
    Real "real"(input) = input.parts().map(|[real, _]| real);
    /// The imaginary part.
    #[op(with = Builtin::new(Opcode::Imag))]
    Imag "imag"(input) = input.parts().map(|[_, imaginary]| imaginary);
    /// The magnitude of complex numbers.
    #[op(with = Builtin::new(Opcode::ComplexAbs))]
    ComplexAbs "complex_abs"(input) = input.magnitude();
}
