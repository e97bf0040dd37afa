//! Trimming functions.

use super::*;

const TRIM: &str = "tf-remove-unused-arguments";

const WASTEFUL: &str = r#"
!i = tensor<i32>
func.func @main(%x: !i, %y: !i, %z: !i) -> (!i, !i) {
    %r:2 = call @f(%x, %y, %z) : (!i, !i, !i) -> (!i, !i)
    %s:2 = "tf.PartitionedCall"(%r#0, %z, %r#1) {f = @f} : (!i, !i, !i) -> (!i, !i)
    // MORE
    return %s#0, %s#1 : !i, !i
}
func.func private @f(%handed_back: !i, %unused: !i, %used: !i) -> (!i, !i) {
    %square = "tf.Square"(%used) : (!i) -> !i
    return %handed_back, %square : !i, !i
}"#;

#[test]
fn a_private_function_keeps_only_what_it_works_on() {
    let text = assert_keeps_results(TRIM, WASTEFUL);
    assert!(text.contains("@f(%arg0: tensor<i32>) -> tensor<i32>"), "{text}");
}

#[test]
fn a_function_that_others_may_rely_on_keeps_its_type() {
    assert_untouched(TRIM, &WASTEFUL.replace("private", ""));
    for more in [
        r#""tf.Unknown"() {hook = @f} : () -> ()"#,
        r#"%t:2 = "tf.PartitionedCall"(%x) {f = @f} : (!i) -> (!i, !i)"#,
    ] {
        assert_untouched(TRIM, &WASTEFUL.replace("// MORE", more));
    }
}
