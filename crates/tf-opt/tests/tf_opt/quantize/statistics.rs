//! Importing calibration statistics.

use tensorkiln_ir::Diagnostics;

use super::*;

fn import(stats: &str) -> Result<Ir, Diagnostics> {
    let mut ir = parse(
        r#"func.func @main(%x: T) -> (T, T) {
            %a, %b = "tf.IdentityN"(%x, %x) : (T, T) -> (T, T) loc(fused["pair", "other"])
            %y = "tf.Neg"(%a) : (T) -> T loc("block/negated")
            return %y, %b : T, T
        }"#,
    );
    let before = ir.clone();
    let passes = pipeline("quant-import-stats").with_option("quant-import-stats", "stats", stats);
    passes.unwrap().run(&mut ir)?;
    assert_close(&ir, &before, 0.0);
    Ok(ir)
}

fn entry(key: &str, greatest: &[i32]) -> String {
    let params: String =
        greatest.iter().map(|max| format!("params {{ min_max {{ max: {max} }} }}")).collect();
    format!("entries {{ {key} {params} meta {{ quantize_axis: 1 }} }}")
}

#[test]
fn a_name_comes_before_a_pattern() {
    let ir =
        import(&[entry("name_regex: 'a'", &[7]), entry("name: 'pair:1'", &[5])].concat()).unwrap();
    assert_eq!(ops_of(&ir, "main"), ["IdentityN", "stats", "Neg", "stats"]);
    assert_eq!([count(&ir, "5.000000e+00]"), count(&ir, "7.000000e+00]")], [1, 1]);
}

#[test]
fn a_port_that_is_not_there_stands_for_all() {
    let stats = |key, greatest| count(&import(&entry(key, greatest)).unwrap(), "quantfork.stats");
    assert_eq!(
        [stats("name: 'pair:2'", &[1]), stats("name: 'other'", &[1]), stats("name: 'pair'", &[])],
        [2, 0, 0]
    );
}

#[test]
fn ranges_along_an_axis_must_fit_it() {
    assert_eq!(count(&import(&entry("name: 'block/negated'", &[1, 2])).unwrap(), "axisStats"), 1);
    assert!(
        import(&entry("name: 'block/negated'", &[1, 2, 3]))
            .unwrap_err()
            .to_string()
            .contains("block/negated")
    );
}

#[test]
fn malformed_statistics_are_refused() {
    assert!(import("entries { nome: 'a' }").unwrap_err().to_string().contains("line 1"));
    assert!(
        import(&entry("name_regex: '('", &[1]))
            .unwrap_err()
            .to_string()
            .contains("regular expression")
    );
}
