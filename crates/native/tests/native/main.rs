//! One binary, since each links all of LLVM.

mod generic_form;
mod programs;
