//! The tests of the command, and of the workspace's shape.

mod compiler;
mod convert;
mod damage;
mod entry_points;
mod inspect;
mod invalid_operands;
mod manual;
mod opt;
mod paths;
mod runtimes;
mod targets;
mod verify;
mod workspace;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/tiny_convnet");

/// Writes four inputs of the example.
fn write_images(path: &Path) {
    use ::tensorkiln::ir::tensor::{DType, Tensor};
    let pixels = (0..4 * 28 * 28).map(|at| (f64::from(at) * 0.37).sin()).collect();
    let images = Tensor::from_values(DType::F32, &[4, 28, 28, 1], pixels).unwrap();
    ::tensorkiln::write_npz(path, &[("image".to_owned(), images)]).unwrap();
}

#[derive(Debug)]
struct Outcome {
    status: i32,
    out: String,
    errors: String,
}

/// Runs the command in `folder`.
fn tensorkiln(folder: &Path, arguments: &[&str], input: &str) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tensorkiln"));
    command
        .current_dir(folder)
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A command that fails early does not read its input.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let [out, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { status: output.status.code().unwrap(), out, errors }
}

impl Outcome {
    #[track_caller]
    fn succeeds(self) -> String {
        assert_eq!(self.status, 0, "{}", self.errors);
        self.out
    }

    #[track_caller]
    fn fails(self, status: i32, message: &str) {
        assert!(
            self.status == status && self.errors.contains(message) && self.out.is_empty(),
            "{self:?}"
        );
    }
}
