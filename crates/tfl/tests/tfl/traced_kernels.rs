//! The integer kernels give the same bits when they are traced, in steps that suit a compiler.

use tensorkiln_ir::tensor::DType::I8;

use crate::kernel_call::{Call, per_axis, quantized};

const PLAIN: &str = r#"fused_activation_function = "NONE""#;
const WINDOW: &str = r#"fused_activation_function = "RELU6", padding = "SAME", stride_h = 2 : i32,
    stride_w = 2 : i32"#;
const UNDILATED: &str = "dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32";
const DENSE: &str =
    r#"fused_activation_function = "NONE", keep_num_dims = false, weights_format = "DEFAULT""#;
const STORAGES: [&str; 3] = ["i8", "u8", "i16"];

/// A type whose integers cover about `span`, most of it above 0.
fn spanning(shape: &str, storage: &str, span: f64) -> String {
    let (levels, zero) = match storage {
        "i8" => (256.0, -20),
        "u8" => (256.0, 100),
        _ => (65536.0, 0),
    };
    quantized(shape, storage, &format!("{:e}:{zero}", span / levels))
}

#[test]
fn a_convolution_is_one_product_and_a_requantization() {
    let filter = per_axis("3x3x3x4", "i8", 0, "0.001, 0.002, 0.0015");
    let convolution = |storage: &str, bias: &str| {
        Call::of("conv_2d", &format!("{WINDOW}, {UNDILATED}"))
            .input(&spanning("1x5x5x4", storage, 7.0))
            .weights(&filter)
            .weights(bias)
            .in_integers(&spanning("1x3x3x3", storage, 9.0))
    };
    assert_eq!(
        convolution("i8", "tensor<3xi32>").names(),
        "Convert Sub Convolution Add Requantize"
    );
    assert!(convolution("i16", "tensor<3xi64>").names().starts_with("Convert Convolution Add Mul"));
}

#[test]
fn products_arrange_their_operands_before_widening_them() {
    for storage in STORAGES {
        let x = |shape| spanning(shape, storage, 3.0);
        let weights = |shape| spanning(shape, if storage == "u8" { "u8" } else { "i8" }, 1.0);
        let depthwise = format!("{WINDOW}, {UNDILATED}, depth_multiplier = 2 : i32");
        let calls = [
            (
                Call::of("depthwise_conv_2d", &depthwise)
                    .input(&x("1x5x5x2"))
                    .weights(&weights("1x3x3x4"))
                    .none(),
                "1x3x3x4",
            ),
            (
                Call::of("transpose_conv", WINDOW)
                    .ints(&[1, 6, 6, 2])
                    .input(&weights("2x3x3x4"))
                    .input(&x("1x3x3x4"))
                    .none(),
                "1x6x6x2",
            ),
            (
                Call::of("batch_matmul", "adj_y = true").input(&x("2x1x3x9")).input(&x("3x4x9")),
                "2x3x3x4",
            ),
            (
                Call::of("fully_connected", DENSE)
                    .input(&x("2x3x9"))
                    .weights(&weights("4x9"))
                    .none(),
                "6x4",
            ),
        ];
        for (call, shape) in calls {
            let narrow = call.in_integers(&spanning(shape, storage, 11.3)).factors();
            assert!(narrow.iter().all(|dtype| dtype.bits() <= 16), "{narrow:?}");
        }
    }
}

/// A dense layer whose sums are `step` times each integer of 16 bits, and so pass every tie.
fn dense_sweep(step: i64, scales: &str, bias: &str) -> Call {
    let channels = scales.split(',').count();
    Call::of("fully_connected", DENSE)
        .input_of(&quantized("65536x1", "i16", "1.0"), -32768..32768)
        .constant(&per_axis(&format!("{channels}x1"), "i8", 0, scales), &[step])
        .constant(&format!("tensor<{channels}x{bias}>"), &[0])
}

#[test]
fn a_dense_layer_rounds_in_integers_as_it_does_in_floats() {
    // In floats, 3 times a sixth is rounded up to a tie.
    for divisor in ["2.0", "6.0", "10.0", "3.7"] {
        dense_sweep(1, "1.0, 0.3", "i32").in_integers(&quantized("65536x2", "i16", divisor));
    }
    let multiplications = |storage: &str, scale: &str| {
        let result = quantized("65536x2", storage, scale);
        let trace = dense_sweep(127, "0.37, 1.0e-12", "i64").in_integers(&result);
        trace.names().matches("Mul").count()
    };
    assert_eq!(multiplications("i8", "411.3:5"), 1);
    assert_eq!(multiplications("i16", "41.3"), 2);
}

#[test]
fn a_dense_layer_takes_sums_beyond_32_bits() {
    for scales in ["1.3e-6, 2.9e-6, 0.01", "0.001, 0.003, 0.01"] {
        Call::of("fully_connected", DENSE)
            .input(&quantized("40x8", "i16", "1.0"))
            .weights(&per_axis("3x8", "i8", 0, scales))
            .constant("tensor<3xi64>", &[1 << 34, -1 << 33, 0])
            .in_integers(&quantized("40x3", "i16", "1.1"));
    }
}

#[test]
fn a_dense_layer_keeps_its_floats_where_no_integers_match_them() {
    // Floats reach some ties of this ratio, and fall short of others.
    assert!(dense_sweep(1, "1.0", "i32").traced(&quantized("65536x1", "i16", "98.0")).has_floats());
    // These products overflow 32 bits.
    let result = quantized("65536x2", "i8", "1.0:-3");
    assert!(dense_sweep(127, "0.01, 900.0", "i32").traced(&result).has_floats());
}

#[test]
fn hybrid_layers_multiply_integers() {
    for is_asymmetric in [false, true] {
        let trace = Call::of(
            "fully_connected",
            &format!("{DENSE}, asymmetric_quantize_inputs = {is_asymmetric}"),
        )
        .input("tensor<3x20xf32>")
        .weights(&per_axis("2x20", "i8", 0, "0.01, 0.02"))
        .weights("tensor<2xf32>")
        .traced("tensor<3x2xf32>");
        assert_eq!(trace.factors(), [I8]);
    }
    Call::of("batch_matmul", "asymmetric_quantize_inputs = true")
        .input("tensor<2x3x5xf32>")
        .weights(&quantized("2x5x4", "i8", "0.01:3"))
        .traced("tensor<2x3x4xf32>");
    Call::of("conv_2d", &format!("{WINDOW}, {UNDILATED}"))
        .input("tensor<2x5x5x4xf32>")
        .weights(&per_axis("2x3x3x4", "i8", 0, "0.001, 0.002"))
        .weights("tensor<2xf32>")
        .traced("tensor<2x3x3x2xf32>");
}

#[test]
fn binary_kernels_take_no_floats() {
    for storage in STORAGES {
        let call = |name: &str| {
            Call::of(name, PLAIN)
                .input(&spanning("6x20", storage, 5.0))
                .input_of(&spanning("20", storage, 3.0), (1..100).step_by(5))
        };
        for name in ["add", "sub", "mul", "div", "prelu", "maximum"] {
            call(name).in_integers(&spanning("6x20", storage, 13.0));
        }
        call("less").in_integers("tensor<6x20xi1>");
        if storage != "i16" {
            call("squared_difference").in_integers(&spanning("6x20", storage, 30.0));
        }
    }
}

#[test]
fn multipliers_that_change_nothing_are_left_out() {
    let x = spanning("50", "i8", 4.0);
    let sum = |y: &str| Call::of("add", PLAIN).input(&x).input(y).in_integers(&x).names();
    assert_eq!(sum(&x).matches("Requantize").count(), 1);
    assert_eq!(sum(&spanning("50", "i8", 3.0)).matches("Requantize").count(), 2);
    assert_eq!(Call::of("relu", "").input(&x).in_integers(&x).names(), "Max");
}

#[test]
fn functions_of_one_element_are_tables_or_formulas() {
    let tabulated = ["logistic", "tanh", "elu", "gelu", "exp", "log", "rsqrt", "leaky_relu"];
    for storage in STORAGES {
        let call = |name: &str| {
            let attrs = if name == "leaky_relu" { "alpha = -0.3 : f32" } else { "" };
            let x = spanning("300", storage, 9.0);
            match name {
                "rsqrt" | "sqrt" => Call::of(name, attrs).input_of(&x, 100..128),
                _ => Call::of(name, attrs).input(&x),
            }
        };
        let result = spanning("300", storage, if storage == "i16" { 20.0 } else { 5.0 });
        let narrow = ["hard_swish", "sqrt"].into_iter().filter(|_| storage != "i16");
        for name in tabulated.into_iter().chain(narrow) {
            let trace = call(name).in_integers(&result);
            let operands = trace.steps.iter().flat_map(|(_, operands)| operands);
            assert!(operands.filter_map(|term| term.tensor().ok()).all(|table| table.len() <= 513));
            // A root also looks for a negative number.
            let check = if name.ends_with("sqrt") {
                " Comparison Reduce Unary Convert Div Sub Convert Add"
            } else {
                ""
            };
            if storage != "i16" {
                assert_eq!(trace.names().trim_start_matches("Bitcast "), format!("Gather{check}"));
            }
        }
        for name in ["relu6", "abs"] {
            assert!(call(name).in_integers(&result).names().ends_with("Requantize"));
        }
        call("sqrt").traced(&result);
    }
}

#[test]
fn a_large_known_tensor_of_16_bits_gives_what_the_formula_does() {
    let x = spanning("140000", "i16", 30.0);
    Call::of("tanh", "").input(&x).in_integers(&spanning("140000", "i16", 2.0));
}

#[test]
fn quantizing_is_traced() {
    let result = spanning("30x2", "i8", 3.0);
    let call = |result: &str| Call::of("quantize", &format!("qtype = {result}"));
    call(&result).input(&spanning("30x2", "i16", 4.0)).in_integers(&result);
    for result in [result, per_axis("30x2", "i8", 1, "0.01:3, 0.02:-9")] {
        call(&result).input("tensor<30x2xf32>").traced(&result);
    }
}

#[test]
fn normalizations_take_no_floats() {
    for storage in STORAGES {
        let x = spanning("5x12", storage, 9.0);
        Call::of("softmax", "beta = 1.0 : f32").input(&x).in_integers(&x);
        if storage != "i16" {
            Call::of("log_softmax", "").input(&x).in_integers(&x);
            Call::of("l2_normalization", PLAIN).input(&x).in_integers(&x);
        }
    }
}

#[test]
fn a_traced_softmax_gives_zeros_where_litert_aborts() {
    let flat = quantized("1x600", "i8", "0.00390625:-128");
    let softmax = Call::of("softmax", "beta = 1.0 : f32").input_of(&flat, [0]).replayed(&flat);
    assert_eq!(softmax.unwrap().result.to_vec::<i32>(), [-128; 600]);
}

#[test]
fn a_traced_root_or_quotient_fails_where_litert_does() {
    let x = quantized("2", "i8", "1.0");
    let values = |call: Call| call.replayed(&x).map(|trace| trace.result.to_vec::<i32>());
    let root = |first| values(Call::of("sqrt", "").input_of(&x, [first, 9]));
    assert_eq!([root(0), root(-1)], [Some(vec![0, 3]), None]);
    let quotient =
        |first| values(Call::of("div", PLAIN).input_of(&x, [8]).input_of(&x, [first, 2]));
    assert_eq!([quotient(-1), quotient(0)], [Some(vec![-8, 4]), None]);
}

#[test]
fn reductions_and_pools_take_no_floats() {
    for storage in STORAGES {
        let ty = |shape| spanning(shape, storage, 3.0);
        for name in ["sum", "mean", "reduce_prod", "reduce_max"] {
            let call = Call::of(name, "keep_dims = false").input(&ty("9x3x2")).ints(&[1]);
            call.in_integers(&ty("9x2"));
        }
        let pool = format!("{WINDOW}, filter_height = 3 : i32, filter_width = 2 : i32");
        for name in ["max_pool_2d", "average_pool_2d"] {
            Call::of(name, &pool).input(&ty("1x5x5x2")).in_integers(&ty("1x3x3x2"));
        }
        let resize = |name: &str| {
            let call = Call::of(name, "align_corners = false, half_pixel_centers = true");
            call.input(&ty("1x3x4x2")).ints(&[5, 7]).traced(&ty("1x5x7x2"))
        };
        assert_eq!(resize("resize_bilinear").has_floats(), storage == "u8");
        assert!(!resize("resize_nearest_neighbor").has_floats());
    }
}

#[test]
fn moving_ops_copy_stored_integers_and_fill_with_the_zero_point() {
    let ty = |shape| quantized(shape, "i8", "0.3:100");
    let moved = |call: Call, shape| call.in_integers(&ty(shape)).result.to_vec::<i32>();
    let pad = Call::of("pad", "").input_of(&ty("2"), [-128, 5]);
    assert_eq!(moved(pad.constant("tensor<1x2xi32>", &[1, 0]), "3"), [100, -128, 5]);
    let blocks =
        Call::of("space_to_batch_nd", "").input_of(&ty("1x3x1"), [-128, 5, 127]).ints(&[2]);
    assert_eq!(moved(blocks.constant("tensor<1x2xi32>", &[0, 1]), "2x2x1"), [-128, 127, 5, 100]);
    let join = Call::of("concatenation", &format!("axis = 0 : i32, {PLAIN}"));
    assert_eq!(moved(join.clone().input_of(&ty("1"), [7]).input_of(&ty("1"), [9]), "2"), [7, 9]);
    let bytes = |shape, span| spanning(shape, "u8", span);
    join.input(&bytes("9", 1.0)).input(&bytes("9", 3.0)).in_integers(&bytes("18", 3.0));
    Call::of("arg_max", "").input(&ty("9x5")).ints(&[1]).in_integers("tensor<9xi32>");
}

#[test]
fn moving_ops_that_compute_are_left_to_their_definitions() {
    let ty = |shape| quantized(shape, "i8", "0.3:100");
    let clamped =
        Call::of("concatenation", r#"axis = 0 : i32, fused_activation_function = "RELU""#);
    assert!(!clamped.input(&ty("2")).input(&ty("2")).has_kernel(&ty("4")));
    let lookup = Call::of("embedding_lookup", "").ints(&[1]).weights(&ty("2x2"));
    assert!(lookup.has_kernel(&ty("1x2")));
    assert!(!lookup.has_kernel("tensor<1x2xf32>"));
    let unsigned = quantized("2", "u16", "0.3:100");
    assert!(!Call::of("relu6", "").input(&unsigned).has_kernel(&unsigned));
}

/// An LSTM of four units. One that `is_full` has peepholes, a projection and layer norms.
fn lstm(steps: usize, is_full: bool) {
    let output = |shape: &str| quantized(shape, "i8", "0.007:3");
    let gate = "!quant.uniform<i16:f32, 0.0005>";
    let attrs = format!(
        r#"fused_activation_function = "TANH", time_major = true, cell_clip = 10.0 : f32,
        tfl.intermediates = [{}tensor<0x!quant.uniform<i8:f32, 0.007:3>>]"#,
        format!("tensor<0x{gate}>, ").repeat(4)
    );
    let matrix = |shape| Some(quantized(shape, "i8", "0.004"));
    let bias = Some("tensor<4xi32>".to_owned());
    let extra = |ty: Option<String>| ty.filter(|_| is_full);
    let row = extra(Some(quantized("4", "i16", "0.00003")));
    let parameters = [
        (4, matrix("4x3")),
        (4, matrix("4x4")),
        (3, row.clone()),
        (4, bias.clone()),
        (1, extra(matrix("4x4"))),
        (1, extra(bias)),
        (1, Some(output("2x4"))),
        (1, Some(quantized("2x4", "i16", "0.00048828125"))),
        (4, row),
    ];
    let start = Call::of("unidirectional_sequence_lstm", &attrs).input(&spanning(
        &format!("{steps}x2x3"),
        "i8",
        4.0,
    ));
    let types = parameters.iter().flat_map(|(count, ty)| std::iter::repeat_n(ty, *count));
    let call = types.fold(start, |call, ty| call.weights(ty.as_deref().unwrap_or("none")));
    call.in_integers(&output(&format!("{steps}x2x4")));
}

#[test]
fn an_lstm_is_unrolled_in_integers() {
    lstm(3, true);
    lstm(40, false);
}
