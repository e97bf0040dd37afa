//! A sparse weight comes back with the same elements, in a file that is no larger.

use proptest::prelude::*;
use tensorkiln_ir::Ir;
use tensorkiln_tflite_file::{ReadError, SparsityLimits, read, sparsify};

use crate::round_trip::{parse, write};

fn dense_layer(weights: &[f32], depth: usize) -> Ir {
    let rows = weights.len() / depth;
    let hex =
        String::from_iter(weights.iter().map(|own| format!("{:08X}", own.to_bits().swap_bytes())));
    parse(&format!(
        r#"func.func @main(%x: tensor<1x{depth}xf32>) -> tensor<1x{rows}xf32> {{
            %w = arith.constant dense<"0x{hex}"> : tensor<{rows}x{depth}xf32>
            %b = "tfl.no_value"() {{value}} : () -> none
            %y = "tfl.fully_connected"(%x, %w, %b)
                {{fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT"}}
                : (tensor<1x{depth}xf32>, tensor<{rows}x{depth}xf32>, none) -> tensor<1x{rows}xf32>
            return %y : tensor<1x{rows}xf32>
        }}"#
    ))
}

#[test]
fn missing_values_are_not_read_as_zeros() {
    let kept = [1.5_f32, 2.5, 3.5, 4.5];
    let mut weights = vec![0.0; 16 * 256];
    weights[..kept.len()].copy_from_slice(&kept);
    let mut ir = dense_layer(&weights, 256);
    assert_eq!(sparsify(&mut ir, SparsityLimits::default()), 1);
    let mut file = write(&ir).to_vec();

    // The buffer's length comes right before its values.
    let values = kept.map(f32::to_le_bytes).concat();
    let start = file.windows(values.len()).position(|bytes| bytes == values).unwrap();
    file[start - 4..start].copy_from_slice(&8_u32.to_le_bytes());
    let refusal = read(&file.into()).err();
    assert!(
        matches!(&refusal, Some(ReadError::Corrupt(why)) if why.contains("fewer values")),
        "{refusal:?}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]
    #[test]
    fn pruned_weights_come_back(
        depth in prop::sample::select(vec![31, 48, 256, 257, 272]),
        block in prop::sample::select(vec![1, 2, 4, 16]),
        draws in prop::collection::vec(0..100_u8, 16 * 272),
        percent_kept in 1..100_u8,
    ) {
        let weight = |at: usize| match draws[at / block] < percent_kept || at == 0 {
            true => at as f32 + 1.0,
            false => [0.0, -0.0][at % 2],
        };
        let weights = Vec::from_iter((0..16 * depth).map(weight));
        let mut ir = dense_layer(&weights, depth);
        let dense = write(&ir);
        let count = sparsify(&mut ir, SparsityLimits::default());
        let sparse = write(&ir);
        prop_assert!(count == 1 || percent_kept > 20);
        prop_assert!(if count == 1 { sparse.len() < dense.len() } else { sparse == dense }, "{count} weights");
        let ir = read(&sparse).unwrap();
        let stored = ir.walk(ir.root()).into_iter().find_map(|op| ir.constant(*ir.results(op).first()?));
        prop_assert_eq!(stored.unwrap().to_vec::<f32>(), weights);
    }
}
