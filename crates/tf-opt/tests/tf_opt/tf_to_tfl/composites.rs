//! `tfl-prepare-composite-funcs-tf`, and the options of custom ops.

use proptest::prelude::*;
use tensorkiln_ir::tensor::Term;
use tensorkiln_ir::{Attr, AttrValue, OpId};
use tensorkiln_tfl::{Custom, KernelOptions, Lstm};

use super::*;

const FUSE: &str = "tfl-prepare-composite-funcs-tf";
const FUSE_TEXT: &str = "tfl-prepare-composite-funcs-tf{fuse-tftext}";

/// A function whose body nothing can run.
fn composite(inputs: &[&str], results: &[&str], attrs: &str) -> String {
    let arguments: Vec<_> =
        inputs.iter().enumerate().map(|(at, ty)| format!("%a{at}: {ty}")).collect();
    let names: Vec<_> = (0..results.len()).map(|at| format!("%r{at}")).collect();
    let arguments = arguments.join(", ");
    let names = names.join(", ");
    let results = results.join(", ");
    format!(
        "func.func @main({arguments}) -> ({results}) attributes {{{attrs}}} {{
            {names} = \"tf.Body\"() : () -> ({results})
            return {names} : {results}
        }}\n"
    )
}

fn only<T: tensorkiln_ir::Op>(ir: &Ir) -> OpId {
    ir.walk(ir.root()).into_iter().find(|&op| ir.is::<T>(op)).unwrap()
}

const STATE: &str = "tensor<2x3xf32>";

/// An LSTM of 3 units, over 2 sequences of 2 steps.
fn keras(api: &str, recurrent: &str, time_major: bool, backwards: bool) -> String {
    composite(
        &["tensor<2x2x5xf32>", STATE, STATE, "tensor<5x12xf32>", recurrent, "tensor<12xf32>"],
        &[STATE, "tensor<?x?x3xf32>", STATE, STATE, "tensor<f32>"],
        &format!(
            r#"tf.api_implements = "{api}_1", tf.time_major = {time_major}, tf.go_backwards = {backwards}"#
        ),
    )
}

/// The inputs that [`results`] gives to the first function of `source`.
fn inputs(source: &str) -> Vec<Vec<f64>> {
    let mut ir = parse(source);
    let main = Func::all_public(&ir)[0];
    let body = ir.body(main).unwrap();
    ir.set_operands(ir.last_op(body).unwrap(), &Vec::from(ir.arguments(body)));
    ir.erase(ir.first_op(body).unwrap());
    results(&ir).iter().map(Tensor::to_vec).collect()
}

#[test]
fn a_fused_lstm_computes_what_keras_does() {
    for mode in 0..8 {
        let [time_major, backwards, is_diagonal] = [1, 2, 4].map(|bit| mode & bit != 0);
        let (api, recurrent) = if is_diagonal {
            ("indy_lstm", "tensor<3x4xf32>")
        } else {
            ("lstm", "tensor<3x12xf32>")
        };
        let source = keras(api, recurrent, time_major, backwards);
        let [x, mut h, mut c, w, u, bias] = inputs(&source).try_into().unwrap();
        let row = |step: usize, batch: usize| {
            if time_major { step * 2 + batch } else { batch * 2 + step }
        };
        let mut outputs = vec![0.0; 12];
        for (step, batch) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let x = &x[row(if backwards { 1 - step } else { step }, batch) * 5..];
            let last = h[batch * 3..].to_vec();
            for unit in 0..3 {
                let [i, f, g, o] = [0, 1, 2, 3].map(|gate| {
                    let column = gate * 3 + unit;
                    let dot = |x: &[f64], w: &[f64]| {
                        x.iter().zip(w.chunks(12)).map(|(x, w)| x * w[column]).sum::<f64>()
                    };
                    bias[column]
                        + dot(x, &w)
                        + if is_diagonal { last[unit] * u[unit * 4 + gate] } else { dot(&last, &u) }
                });
                let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
                let at = batch * 3 + unit;
                c[at] = sigmoid(f) * c[at] + sigmoid(i) * g.tanh();
                h[at] = sigmoid(o) * c[at].tanh();
                outputs[row(step, batch) * 3 + unit] = h[at];
            }
        }
        let mut ir = after(FUSE, &source);
        let main = Func::all_public(&ir)[0];
        Func::retain_results(&mut ir, main, |at| at < 2);
        Pipeline::parse(&registry(), "canonicalize").unwrap().run(&mut ir).unwrap();
        let found: Vec<f64> = results(&ir).iter().flat_map(Tensor::to_vec::<f64>).collect();
        assert_eq!(found.len(), 18);
        assert!(
            found.iter().zip([h, outputs].concat()).all(|(a, b)| (a - b).abs() < 1e-5),
            "mode {mode}"
        );
    }
}

#[test]
fn an_lstm_is_fused_only_if_no_caller_needs_its_states() {
    let lstm = keras("lstm", "tensor<3x12xf32>", true, false);
    let called = |returned: usize| {
        format!(
            "{lstm}func.func @outer(%x: tensor<2x2x5xf32>, %s: {STATE}, %w: tensor<5x12xf32>, %u: tensor<3x12xf32>, %b: tensor<12xf32>) -> {STATE} {{
                %r:5 = call @main(%x, %s, %s, %w, %u, %b)
                    : (tensor<2x2x5xf32>, {STATE}, {STATE}, tensor<5x12xf32>, tensor<3x12xf32>, tensor<12xf32>)
                    -> ({STATE}, tensor<?x?x3xf32>, {STATE}, {STATE}, tensor<f32>)
                return %r#{returned} : {STATE}
            }}"
        )
    };
    assert!(after(FUSE, &called(0)).to_string().contains("to tensor<?x?x3xf32>"));
    assert_untouched(FUSE, &called(3));
    assert_untouched(FUSE, &lstm.replace("%a1: tensor<2x", "%a1: tensor<?x"));
    assert_untouched(
        FUSE,
        &lstm.replace("tensor<12xf32>", "tensor<12xf32>, %mask: tensor<2x2xi1>"),
    );
    assert!(refusal(FUSE, &lstm.replace("5x12", "5x13")).contains("4 gates"));
}

fn cell(name: &str, weights: &str, projection: &str) -> String {
    let inputs = ["tensor<1x2xf32>", weights, "tensor<12xf32>", projection, "tensor<12xf32>"];
    composite(&inputs, &["tensor<1x?xf32>"], &format!("tf._implements = \"{name}\""))
}

#[test]
fn a_simple_cell_gets_each_gate_from_its_place() {
    // The first row of the input, forget, cell and output gate, and the sizes of a recurrent matrix.
    for (name, weights, projection, rows, recurrent) in [
        (
            "LSTMCellSimple",
            "tensor<7x12xf32>",
            "tensor<3x5xf32>",
            [Some(3), Some(6), Some(0), Some(9)],
            [3, 5],
        ),
        (
            "LayerNormalizedLstmCellSimple,CoupleInputForgetGates",
            "tensor<6x12xf32>",
            "tensor<f32>",
            [None, Some(4), Some(0), Some(8)],
            [4, 4],
        ),
    ] {
        let ir = after(FUSE, &cell(name, weights, projection));
        let operands = ir.operands(only::<Lstm>(&ir));
        let start = |at: usize| {
            let begin = *ir.operands(ir.defining_op(operands[at])?).get(1)?;
            Some(Term::from(ir.constant(begin)?.clone()).ints().ok()?[0])
        };
        let gates = |first: usize| [0, 1, 2, 3].map(|gate| start(first + gate));
        assert_eq!([1, 5, 12].map(gates), [rows; 3]);
        assert_eq!(gates(20), if name.starts_with("Layer") { rows } else { [None; 4] });
        assert_eq!(ir.ty(operands[6]).shape().unwrap().sizes().unwrap(), recurrent);
        assert_eq!(ir.ty(operands[16]).is_none(), projection == "tensor<f32>");
    }
}

#[test]
fn a_cell_that_does_not_fit_is_left_or_refused() {
    assert_untouched(FUSE, &cell("LSTMCellSimple", "!any", "tensor<3x5xf32>"));
    let fit =
        cell("LSTMCellSimple", "tensor<7x12xf32>", "tensor<3x5xf32>").replace("@main", "@first");
    for (weights, reason) in [
        ("tensor<7x10xf32>", "4 gates"),
        ("tensor<12xf32>", "no matrix"),
        ("tensor<4x12xf32>", "4 rows"),
    ] {
        assert!(
            refusal(FUSE, &(fit.clone() + &cell("LSTMCellSimple", weights, "tensor<3x5xf32>")))
                .contains(reason)
        );
    }
}

#[test]
fn lookups_and_suppression_become_their_ops() {
    let embedding = composite(
        &["tensor<3x2xf32>", "tensor<1xi32>"],
        &["tensor<1x2xf32>"],
        r#"tf._implements = "embedding_matmul""#,
    );
    assert_eq!(results(&after(FUSE, &embedding))[0].to_vec::<f64>(), inputs(&embedding)[0][4..]);
    let suppression = |boxes| {
        let inputs = [boxes, "tensor<3xf32>", "!i", "tensor<f32>", "tensor<f32>", "!b"];
        composite(
            &inputs,
            &["tensor<2xi32>", "!i"],
            r#"tf._implements = "non_max_suppression_padded_v2""#,
        )
    };
    assert!(
        after(FUSE, &suppression("tensor<3x4xf32>"))
            .to_string()
            .contains("tfl.non_max_suppression_v4")
    );
    assert_untouched(FUSE, &suppression("tensor<1x3x4xf32>"));
}

fn implementing(name: &str, attrs: &str, inputs: &[&str], results: &[&str]) -> String {
    composite(inputs, results, &format!("tf._implements = #tf_type.func<@\"{name}\", {{{attrs}}}>"))
}

fn kernel_options(ir: &Ir) -> Vec<u8> {
    ir.get::<Custom>(only::<Custom>(ir)).unwrap().custom_option.0.to_vec()
}

#[test]
fn custom_ops_get_their_options() {
    let fusable = implementing(
        "Mix",
        r#"tfl_fusable_op = true, gain = 0.5 : f32, mode = "soft""#,
        &["!v"],
        &["!v"],
    );
    let options = kernel_options(&after(FUSE, &fusable));
    let map = flexbuffers::Reader::get_root(&options[..]).unwrap().as_map();
    assert_eq!((map.len(), map.idx("gain").as_f32(), map.idx("mode").as_str()), (2, 0.5, "soft"));
    assert_untouched(FUSE, &fusable.replace("= true", "= false"));
    assert!(refusal(FUSE, &fusable.replace("\"soft\"", "f32")).contains("mode"));

    let attrs = r#"padding = "VALID", pool_size = [2, 3], strides = [4, 5]"#;
    let unpooling =
        implementing("addons:MaxUnpooling2D", attrs, &["!any", "tensor<*xi32>"], &["!any"]);
    assert_eq!(
        kernel_options(&after(FUSE, &unpooling))[..20],
        [2, 5, 4, 3, 2].map(i32::to_le_bytes).concat()
    );
    assert_untouched(FUSE, &unpooling.replace("VALID", "FULL"));
}

#[test]
fn text_ops_are_fused_only_on_request() {
    let ragged = ["tensor<?x!tf_type.string>", "tensor<?xi64>"];
    let ngrams = r#"width = 2, axis = -1, string_separator = " ", reduction_type = "STRING_JOIN""#;
    for (name, attrs, inputs, results) in [
        ("tftext:WhitespaceTokenizer", "", &ragged[..1], &ragged[..]),
        ("tftext:Ngrams", ngrams, &ragged, &ragged),
        (
            "tftext:custom:SgnnProjection",
            "hash_seed = [7, -1], buckets = 9",
            &ragged,
            &["tensor<?x2xf32>"],
        ),
    ] {
        let source = implementing(name, attrs, inputs, results);
        assert_untouched(FUSE, &source);
        assert!(
            after(FUSE_TEXT, &source).to_string().contains(&format!("custom_code = \"{name}\""))
        );
        assert!(
            refusal(FUSE_TEXT, &implementing(name, attrs, inputs, &["!v"])).contains("it must")
        );
    }
}

proptest! {
    #[test]
    fn a_map_of_options_reads_back(
        number in (any::<i64>(), 0..64_u32).prop_map(|(bits, shift)| bits >> shift),
        list in prop::collection::vec(any::<i32>(), 0..6),
        text in "[a-z]{0,300}",
    ) {
        let (KernelOptions(bytes), left_out) = KernelOptions::map([
            ("text", text.clone().into_attr()),
            ("unit", Attr::Unit),
            ("list", list.clone().into()),
            ("a", number.into_attr()),
            ("half", 0.5_f32.into_attr()),
        ]);
        let map = flexbuffers::Reader::get_root(&bytes[..]).unwrap().as_map();
        prop_assert_eq!(left_out, ["unit"]);
        prop_assert_eq!((map.idx("a").as_i64(), map.idx("half").as_f32()), (number, 0.5));
        prop_assert_eq!(map.idx("text").as_str(), text);
        // Kernels read no other kind of vector.
        prop_assert_eq!(map.idx("list").flexbuffer_type(), flexbuffers::FlexBufferType::VectorInt);
        let items: Vec<i32> = map.idx("list").as_vector().iter().map(|item| item.as_i32()).collect();
        prop_assert_eq!(items, list);
    }
}
