//! The StableHLO program inside an `XlaCallModule`.

use tensorkiln_ir::dialects::func::Func;
use tensorkiln_ir::pass::{Pass, Pipeline};
use tensorkiln_ir::{
    Attr, Diagnostic, Ir, OpId, Registry, Symbol, SymbolTable, Type, bytecode, transforms,
};
use tensorkiln_stablehlo::{self as hlo, vhlo};

/// The name of the function that a [`Program`] starts in.
pub const MAIN: &str = "main";

/// The StableHLO program of an `XlaCallModule`. Errors say what is wrong with that op.
pub struct Program {
    /// Its functions.
    pub ir: Ir,
    /// The function that is called, which has one block.
    pub main: OpId,
    /// The release of StableHLO that it is written for, such as `1.9.0`.
    pub version: Option<String>,
}

impl Program {
    /// Reads the attribute `module`.
    pub fn read(module: &Attr) -> Result<Self, Diagnostic> {
        let bytes = match module {
            Attr::String(bytes) if !bytes.is_empty() => bytes,
            _ => return Err(Diagnostic::invalid("it holds no program")),
        };
        let ir = bytecode::read(&hlo::register(Registry::new()), bytes.clone())?;
        let main = SymbolTable::of(&ir, ir.root()).lookup(Symbol::new(MAIN));
        let main = main.filter(|&main| ir.only_block(main).is_some());
        let main = main
            .ok_or_else(|| Diagnostic::invalid("its program has no function @main of one block"))?;
        // The header ends in the name of the producer, and a zero.
        let header = String::from_utf8_lossy(&bytes[..bytes.len().min(64)]);
        let version = header.split_once("StableHLO_v").and_then(|(_, rest)| rest.split_once('\0'));
        Ok(Self { ir, main, version: version.map(|(version, _)| version.to_owned()) })
    }

    /// The value for the attribute `module`.
    pub fn write(&self) -> Result<Attr, Diagnostic> {
        let version = match &self.version {
            Some(text) => text.parse().map_err(|why| {
                Diagnostic::unsupported(format!("it asks for {text:?}, but {why}"))
            })?,
            None => vhlo::Version::default(),
        };
        let encoded = vhlo::encode(&self.ir, version);
        let mut bytes = Vec::new();
        encoded?.write(&mut bytes).map_err(Diagnostic::invalid)?;
        Ok(Attr::String(bytes.into()))
    }

    /// The types of the arguments and results of `main`.
    pub fn signature(&self) -> (&'static [Type], &'static [Type]) {
        Func::signature(&self.ir, self.main)
    }

    pub(crate) fn run(&mut self, passes: &[&'static Pass]) -> Result<(), Diagnostic> {
        Ok(Pipeline::of(passes).run(&mut self.ir)?)
    }

    /// Refines the program for last arguments of the types `given`, and gives the types that those
    /// then have.
    pub fn refine(&mut self, given: &[Type]) -> Result<Vec<Type>, Diagnostic> {
        let (wanted, _) = self.signature();
        // The number of the platform and tokens come first.
        let first = wanted.len().saturating_sub(given.len());
        let known = Type::unify_all(given, &wanted[first..]).ok_or_else(|| {
            Diagnostic::invalid(format!("its program takes {wanted:?}, not {given:?}"))
        })?;
        self.run(&[&transforms::INLINE])?;
        let arguments =
            self.ir.body(self.main).map_or(&[][..], |body| self.ir.arguments(body)).to_vec();
        for (&argument, &ty) in arguments[first..].iter().zip(&known) {
            self.ir.refine_type(argument, ty, &hlo::DIALECT, Ir::accepts_refinement);
        }
        Func::update_type(&mut self.ir, self.main);
        // Ops that name functions become plain ones when their sizes are known.
        self.run(&[&hlo::passes::REFINE_SHAPES, &transforms::INLINE])?;
        Ok(known)
    }
}
