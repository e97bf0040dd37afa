//! Model metadata comes back as it was written, and damage to it is an error or another tree.

use proptest::prelude::*;
use serde_json::{Value, json};
use tensorkiln_ir::tensor::Bytes;
use tensorkiln_ir::{Attr, Attrs};
use tensorkiln_tflite_file::metadata::{ModelMetadata, segmenter_options};
use tensorkiln_tflite_file::read;

use crate::round_trip::{parse, write};

fn tree() -> Value {
    let image = json!({
        "dimension_names": ["batch", "färg"],
        "content": { "content_properties_type": "ImageProperties", "content_properties": { "color_space": "RGB" } },
        "process_units": [{ "options_type": "NormalizationOptions", "options": { "mean": [0.1], "std": ["inf"] } }],
    });
    let custom = segmenter_options(&json!({ "activation": "SOFTMAX" }));
    json!({ "name": "a", "subgraph_metadata": [{ "input_tensor_metadata": [image], "custom_metadata": [custom] }] })
}

fn file_with(tree: Value) -> Bytes {
    let mut ir =
        parse("func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> { return %x : tensor<2xf32> }");
    let files = Attrs::new().with("labels.txt", Attr::String("a\n".into()));
    ModelMetadata { tree, files, is_complete: true }.attach(&mut ir);
    write(&ir)
}

#[test]
fn metadata_comes_back() {
    let metadata = ModelMetadata::of(&read(&file_with(tree())).unwrap()).unwrap();
    assert_eq!(metadata.tree, tree());
    assert_eq!(metadata.files.get::<String>("labels.txt").unwrap(), "a\n");
    assert!(metadata.is_complete);
}

proptest! {
    #[test]
    fn what_is_read_of_damaged_metadata_can_be_written(changes in prop::collection::vec((0..300_usize, any::<u8>()), 1..4)) {
        let mut file = file_with(tree()).to_vec();
        let start = file.windows(4).position(|mark| mark == b"M001").unwrap() - 4;
        changes.into_iter().for_each(|(at, byte)| file[start + at] = byte);
        if let Ok(metadata) = ModelMetadata::of(&read(&file.into()).unwrap())
            && metadata.is_complete
        {
            let again = ModelMetadata::of(&read(&file_with(metadata.tree.clone())).unwrap());
            prop_assert_eq!(again.unwrap().tree, metadata.tree);
        }
    }
}
