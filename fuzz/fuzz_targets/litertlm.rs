#![no_main]

use tensorkiln_litertlm_file::Bundle;

// The target `tflite` has the model inside.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(bundle) = Bundle::read(&bytes.to_vec().into()) {
        let _ = bundle.metadata();
        let [before, after] = bundle.envelope(bundle.model().len() as u64);
        let file = [before.concat(), bundle.model().to_vec(), after.concat()].concat();
        // Text that is no UTF-8 grows when it is mended, and may then be over the limit.
        if let Ok(again) = Bundle::read(&file.into()) {
            assert_eq!(again.model(), bundle.model());
        }
    }
});
