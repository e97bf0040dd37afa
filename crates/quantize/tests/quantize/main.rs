//! Tests of the quantizer that need no dialect.

mod files;
mod samples;
