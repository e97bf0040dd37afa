//! Syntax, verifiers and the interpreter.

use crate::{read, results};

const REPLICATED: &str = r#"
func.func @main(%a: !i, %b: !i, %c: !i) -> (!i, !i, !i, !i) {
    %r:4 = tf_device.replicate(%c as %shared: !i, [%a, %b] as %own: !i)
            {n = 2 : i32, devices = {CORE = ["/TPU:0", "/TPU:1"]}} {
        %both:2 = "tf_device.parallel_execute"() ({
            %difference = "tf.Sub"(%own, %shared) : (!i, !i) -> !i
            tf_device.return %difference : !i
        }, {
            tf_device.return %own : !i
        }) : () -> (!i, !i)
        tf_device.return %both#0, %both#1 : !i, !i
    }
    return %r#0, %r#1, %r#2, %r#3 : !i, !i, !i, !i
}"#;

#[test]
fn each_replica_has_its_own_inputs_and_results() {
    assert_eq!(results(&read(REPLICATED).unwrap(), &[10, 20, 3]), [7, 17, 10, 20]);
}

#[test]
fn custom_forms_round_trip() {
    let remote = r#"func.func @f(%x: !i) {
        tf_device.send %x "channel" "/job:b" : !i
        %y = tf_device.receive "channel" "/job:a" : !i
        tf_device.remote_run "/job:b" @f(%y) : (!i) -> ()
        tf_device.replicate {n = 3 : i32} {}
        return
    }"#;
    for source in [REPLICATED, remote] {
        let printed = read(source).unwrap().to_string();
        assert_eq!(read(&printed).unwrap().to_string(), printed);
        assert!(
            !printed.contains("\"tf_device.replicate\"") && !printed.contains("\"tf_device.send\"")
        );
    }
}

#[test]
fn malformed_ops_are_refused() {
    for (good, bad, message) in [
        ("[%a, %b]", "[%a]", "a value for each of 2 replicas"),
        ("n = 2 : i32, ", "", "an attribute 'n'"),
        (r#", "/TPU:1""#, "", "needs 2 device names for 'CORE'"),
        ("tf_device.return %own : !i", "tf_device.return", "but its body gives"),
        (
            "tf_device.return %own : !i",
            r#""tf.Yield"(%own) : (!i) -> ()"#,
            "ends in 'tf_device.return'",
        ),
    ] {
        let error = read(&REPLICATED.replace(good, bad)).map(drop).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    let alone = "func.func @f() { tf_device.replicate {n = 1 : i32} {} \n return }";
    assert!(read(alone).map(drop).unwrap_err().to_string().contains("'n' to be from 2"));
}
