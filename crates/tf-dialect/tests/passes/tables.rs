//! Tables that are filled from text files. The expected values are TensorFlow's.

use tensorkiln_ir::Interpreter;
use tensorkiln_ir::tensor::{DType, Tensor};

use crate::run;

/// The values of the keys 1, 2, 6 and 7, in a table of two columns that is read with an offset of 5.
fn look_up(dtype: DType) -> Vec<i64> {
    let open = format!(
        r#""tf.HashTableV2"() {{shared_name = "t", key_dtype = {dtype}, value_dtype = {dtype}}} : () -> !table"#
    );
    let source = format!(
        r#"!table = tensor<!tf_type.resource>
        !list = tensor<4x{dtype}>
        module attributes {{tf_saved_model.assets = {{pairs = "1\t10\n2\t20\n"}}}} {{
            "tf_saved_model.session_initializer"() {{initializers = [@fill]}} : () -> ()
            func.func @main(%keys: !list) -> !list {{
                %table = {open}
                %missing = arith.constant dense<-1> : tensor<{dtype}>
                %found = "tf.LookupTableFindV2"(%table, %keys, %missing) : (!table, !list, tensor<{dtype}>) -> !list
                return %found : !list
            }}
            func.func private @fill() {{
                %table = {open}
                %file = arith.constant dense<"pairs"> : tensor<!tf_type.string>
                "tf.InitializeTableFromTextFileV2"(%table, %file) {{key_index = 0, value_index = 1, offset = 5}}
                    : (!table, tensor<!tf_type.string>) -> ()
                return
            }}
        }}"#
    );
    let ir = run("tf-saved-model-lower-state", &source).unwrap();
    let keys = Tensor::vector(dtype, vec![1_i64, 2, 6, 7]);
    Interpreter::new(&ir).run("main", &[keys]).unwrap()[0].to_vec()
}

#[test]
fn the_offset_is_added_to_columns_of_32_bits_only() {
    assert_eq!(look_up(DType::I32), [-1, -1, 15, 25]);
    assert_eq!(look_up(DType::I64), [10, 20, -1, -1]);
}
