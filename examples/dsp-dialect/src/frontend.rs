//! Reads `.chain` files. The first line gives the length of a frame, and each further one a step.

use tensorkiln::frontend::{FrontendPasses, Phase, Source};
use tensorkiln::{Error, Frontend, Selection};
use tensorkiln_ir::dialects::func::{Func, Return};
use tensorkiln_ir::tensor::{DType, Dim, Shape};
use tensorkiln_ir::{At, Diagnostic, Dialect, Ir, Location, Registry, Type, passes};

use crate::{Curve, DIALECT, Decibels, EXPAND_TAPERS, Gain, MakeWindow, Taper, Window};

/// The front end for signal chains.
pub struct Chains;

impl Frontend for Chains {
    fn description(&self) -> &'static str {
        "a signal chain"
    }

    fn recognizes(&self, source: &Source) -> Result<bool, Diagnostic> {
        Ok(source.path().extension().is_some_and(|extension| extension == "chain"))
    }

    fn import(&self, source: &Source, _: &Registry, selection: &Selection) -> Result<Ir, Error> {
        let mut ir = read(&source.path().to_string_lossy(), source.text()?)
            .map_err(|error| Error::Text(error.into()))?;
        selection.apply(&mut ir).map_err(|error| Error::refused(source.path(), error))?;
        Ok(ir)
    }

    fn dialects(&self) -> Vec<&'static Dialect> {
        vec![&DIALECT]
    }

    fn passes(&self) -> Option<FrontendPasses> {
        Some(FrontendPasses {
            owns: |op| op.is_in(&DIALECT),
            passes: |phase, _| passes![EXPAND_TAPERS].only_if(phase == Phase::Normalize),
        })
    }
}

fn read(file: &str, text: &str) -> Result<Ir, Diagnostic> {
    let mut lines = text.trim_start_matches('\u{feff}').lines();
    let length = lines.next().and_then(|line| line.strip_prefix("frames")?.trim().parse().ok());
    let length =
        length.filter(|length| (1..=Window::MAX_LENGTH).contains(length)).ok_or_else(|| {
            Diagnostic::invalid("expected the length of a frame")
                .help("start with a line such as `frames 400`")
                .at(&Location::file(file, 1, 1))
        })?;
    let ty = Type::tensor(Shape::new([Dim::UNKNOWN, Dim::new(length)]), DType::F32);

    let mut ir = Ir::new();
    let (function, body) = Func::append(&mut ir, "main", &[ty]);
    let end = At::End(body);
    let mut signal = ir.arguments(body)[0];
    for (line, number) in lines.zip(2..) {
        let place = Location::file(file, number, 1);
        let unknown = || {
            Diagnostic::invalid(format!("{line:?} is no step"))
                .help("write `gain DECIBELS`, `taper hann`, `taper hamming` or `decibels`")
                .at(&place)
        };
        let step = match Vec::from_iter(line.split_whitespace())[..] {
            [] => continue,
            ["decibels"] => ir.build(end, &place, Decibels { signal }, &[ty]),
            ["gain", amount] => {
                let decibels = amount.parse().map_err(|_| unknown())?;
                ir.build(end, &place, Gain { signal, decibels }, &[ty])
            }
            ["taper", name] => {
                let curve = Curve::named(name).ok_or_else(unknown)?;
                let window = ir.build(
                    end,
                    &place,
                    MakeWindow {},
                    &[Type::dialect(Window { curve, length })],
                );
                ir.build(end, &place, Taper { frames: signal, window: ir.result(window) }, &[ty])
            }
            _ => return Err(unknown()),
        };
        signal = ir.result(step);
    }
    ir.build(end, &Location::UNKNOWN, Return { operands: vec![signal] }, &[]);
    Func::update_type(&mut ir, function);
    Ok(ir)
}
