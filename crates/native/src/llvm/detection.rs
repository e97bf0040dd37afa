//! The function that finds out whether the processor has the features that the code uses.

use inkwell::module::Linkage;
use inkwell::types::BasicMetadataTypeEnum;
use inkwell::values::{BasicValue, BasicValueEnum, FunctionValue, IntValue};
use inkwell::{AtomicOrdering, IntPredicate};

use super::interface::{Built, Interface};
use crate::machine::{Architecture, Feature};

/// The registers that `cpuid` fills.
const EAX: u32 = 0;
const EBX: u32 = 1;
const ECX: u32 = 2;

/// The registers of a Cortex-M that tell its instructions, and that enable its FPU.
const CPUID: u64 = 0xE000_ED00;
const ID_ISAR3: u64 = 0xE000_ED6C;
const CPACR: u64 = 0xE000_ED88;
const MVFR0: u64 = 0xE000_EF40;
const MVFR1: u64 = 0xE000_EF44;

fn bits(positions: &[u32]) -> u64 {
    positions.iter().map(|position| 1 << position).sum()
}

impl<'c> Interface<'_, 'c> {
    pub(super) fn add_detection(&self) -> Built<FunctionValue<'c>> {
        let ty = self.context.bool_type().fn_type(&[], false);
        let detect = self.begin("tensorkiln.detect", ty, Linkage::Internal);
        let yes = self.context.bool_type().const_all_ones();
        let mut is_asked = false;
        if self.machine.architecture() == Architecture::CortexM && !self.machine.features.is_empty()
        {
            // Unprivileged code would fault on the registers, so it has to trust the firmware.
            let exception = self.assembly("mrs $0, ipsr", "=r", &[], 1)?.into_int_value();
            let control = self.assembly("mrs $0, control", "=r", &[], 1)?.into_int_value();
            let is_thread = self.compare_bits(IntPredicate::EQ, exception, u32::MAX.into(), 0)?;
            let is_unprivileged = self.builder.build_and(
                is_thread,
                self.compare_bits(IntPredicate::EQ, control, 1, 1)?,
                "",
            )?;
            self.leave_if(is_unprivileged, || self.return_value(yes))?;
        }
        for &feature in &self.machine.features {
            is_asked |= self.require(feature)?;
        }
        self.return_value(yes)?;
        if is_asked && !self.machine.is_microcontroller() {
            self.add_cache(detect)
        } else {
            Ok(detect)
        }
    }

    /// `cpuid` takes tens of microseconds in a virtual machine, so a success is remembered.
    fn add_cache(&self, detect: FunctionValue<'c>) -> Built<FunctionValue<'c>> {
        let b = &self.builder;
        let known = self.module.add_global(self.int, None, "tensorkiln.is_supported");
        known.set_linkage(Linkage::Internal);
        known.set_initializer(&self.int.const_zero());
        let cached = self.begin("tensorkiln.detect_once", detect.get_type(), Linkage::Internal);
        let earlier = b.build_load(self.int, known.as_pointer_value(), "")?;
        let was_supported = self.compare_bits(IntPredicate::EQ, earlier.into_int_value(), 1, 1)?;
        self.leave_if(was_supported, || self.return_value(was_supported))?;
        let is_supported = self.call(detect, &[])?;
        let store = b.build_store(
            known.as_pointer_value(),
            b.build_int_z_extend(is_supported, self.int, "")?,
        )?;
        for access in earlier.as_instruction_value().into_iter().chain([store]) {
            access.set_atomic_ordering(AtomicOrdering::Monotonic).expect("it is a load or a store");
        }
        self.return_value(is_supported).map(|()| cached)
    }

    /// Returns false unless the processor has `feature`. Gives whether that took any code.
    fn require(&self, feature: Feature) -> Built<bool> {
        let machine = self.machine;
        let has_all = |value: IntValue<'c>, mask: u64| {
            self.return_false_unless(self.compare_bits(IntPredicate::EQ, value, mask, mask)?)
        };
        let at_least = |value: IntValue<'c>, mask: u64, least: u64| {
            self.return_false_unless(self.compare_bits(IntPredicate::UGE, value, mask, least)?)
        };
        let is_linux = machine.runs_on("linux");
        match feature {
            Feature::Sse4 => has_all(self.cpuid([1, 0], ECX)?, bits(&[0, 9, 19, 20, 23]))?,
            Feature::Avx2 => {
                has_all(self.cpuid([1, 0], ECX)?, bits(&[12, 27, 28, 29]))?;
                at_least(self.cpuid([0, 0], EAX)?, u32::MAX.into(), 7)?;
                has_all(self.cpuid([7, 0], EBX)?, bits(&[3, 5, 8]))?;
                has_all(self.saved_registers()?, bits(&[1, 2]))?;
            }
            Feature::AvxVnni => has_all(self.cpuid([7, 1], EAX)?, bits(&[4]))?,
            Feature::Avx512 => {
                has_all(self.cpuid([7, 0], EBX)?, bits(&[16, 17, 28, 30, 31]))?;
                // macOS enables these registers when a thread first uses them.
                if !machine.runs_on("apple") {
                    has_all(self.saved_registers()?, bits(&[5, 6, 7]))?;
                }
            }
            Feature::Avx512Vnni => has_all(self.cpuid([7, 0], ECX)?, bits(&[11]))?,
            Feature::Avx512Vbmi => has_all(self.cpuid([7, 0], ECX)?, bits(&[1]))?,
            Feature::Neon if is_linux && machine.architecture() == Architecture::Armv7 => {
                has_all(self.capabilities()?, bits(&[12]))?;
            }
            Feature::Vfp4 if is_linux => has_all(self.capabilities()?, bits(&[16, 17, 18]))?,
            Feature::DotProduct if is_linux => has_all(self.capabilities()?, bits(&[20]))?,
            Feature::DotProduct if machine.runs_on("windows") => {
                let has_dot_products = self.int.const_int(43, false).into();
                let answer =
                    self.library_call("IsProcessorFeaturePresent", self.int, &[has_dot_products])?;
                at_least(answer, u32::MAX.into(), 1)?;
            }
            Feature::DotProduct if machine.runs_on("ios") => {
                has_all(self.system_flag("hw.optional.arm.FEAT_DotProd")?, 1)?
            }
            Feature::DotProduct if !machine.runs_on("apple") => {
                let features =
                    self.assembly("mrs $0, ID_AA64ISAR0_EL1\nlsr $0, $0, #44", "=r", &[], 0)?;
                at_least(features.into_int_value(), 0xF, 1)?;
            }
            Feature::Dsp => {
                // Every M4 and M7 has it, though QEMU's do not say so.
                let is_part = |number: u64| {
                    self.compare_bits(IntPredicate::EQ, self.register(CPUID)?, 0xFFF0, number << 4)
                };
                let is_m4_or_m7 = self.builder.build_or(is_part(0xC24)?, is_part(0xC27)?, "")?;
                let is_listed =
                    self.compare_bits(IntPredicate::UGE, self.register(ID_ISAR3)?, 0xF0, 0x30)?;
                self.return_false_unless(self.builder.build_or(is_m4_or_m7, is_listed, "")?)?;
            }
            Feature::Fpu | Feature::Helium => {
                match feature {
                    Feature::Fpu => at_least(self.register(MVFR0)?, 0xF0, 0x10)?,
                    _ => at_least(
                        self.register(MVFR1)?,
                        0xF00,
                        if machine.has(Feature::Fpu) { 0x200 } else { 0x100 },
                    )?,
                }
                at_least(self.register(CPACR)?, 3 << 20, 1 << 20)?;
            }
            // Every such processor has it, or the loader checks for it.
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn return_false_unless(&self, condition: IntValue<'c>) -> Built<()> {
        self.leave_if(self.builder.build_not(condition, "")?, || self.return_value(condition))
    }

    /// Compares the bits of `value` in `mask` with a `number`.
    fn compare_bits(
        &self,
        relation: IntPredicate,
        value: IntValue<'c>,
        mask: u64,
        number: u64,
    ) -> Built<IntValue<'c>> {
        let [mask, number] = [mask, number].map(|bits| value.get_type().const_int(bits, false));
        self.builder.build_int_compare(
            relation,
            self.builder.build_and(value, mask, "")?,
            number,
            "",
        )
    }

    /// Runs `text` on these `inputs`. It gives so many `outputs` of 32 bits, or a word for none.
    fn assembly(
        &self,
        text: &str,
        constraints: &str,
        inputs: &[u64],
        outputs: usize,
    ) -> Built<BasicValueEnum<'c>> {
        let parameters: Vec<BasicMetadataTypeEnum<'c>> = vec![self.int.into(); inputs.len()];
        let ty = match outputs {
            0 => self.word.fn_type(&parameters, false),
            1 => self.int.fn_type(&parameters, false),
            _ => self
                .context
                .struct_type(&vec![self.int.into(); outputs], false)
                .fn_type(&parameters, false),
        };
        let code = self.context.create_inline_asm(
            ty,
            text.into(),
            constraints.into(),
            true,
            false,
            None,
            false,
        );
        let inputs =
            Vec::from_iter(inputs.iter().map(|&input| self.int.const_int(input, false).into()));
        Ok(self
            .builder
            .build_indirect_call(ty, code, &inputs, "")?
            .try_as_basic_value()
            .unwrap_basic())
    }

    fn cpuid(&self, leaves: [u64; 2], register: u32) -> Built<IntValue<'c>> {
        let all = self.assembly("cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}", &leaves, 4)?;
        Ok(self
            .builder
            .build_extract_value(all.into_struct_value(), register, "")?
            .into_int_value())
    }

    /// The kinds of registers that the operating system saves.
    fn saved_registers(&self) -> Built<IntValue<'c>> {
        Ok(self.assembly("xgetbv", "={ax},{cx},~{dx}", &[0], 1)?.into_int_value())
    }

    fn library_call(
        &self,
        name: &str,
        result: inkwell::types::IntType<'c>,
        arguments: &[BasicValueEnum<'c>],
    ) -> Built<IntValue<'c>> {
        let parameters =
            Vec::from_iter(arguments.iter().map(|argument| argument.get_type().into()));
        let declare = || self.module.add_function(name, result.fn_type(&parameters, false), None);
        self.call(self.module.get_function(name).unwrap_or_else(declare), arguments)
    }

    /// Linux's `AT_HWCAP`.
    fn capabilities(&self) -> Built<IntValue<'c>> {
        self.library_call("getauxval", self.word, &[self.word.const_int(16, false).into()])
    }

    /// The value of one of Apple's `sysctl` flags, or 0 if the system lacks it.
    fn system_flag(&self, name: &str) -> Built<IntValue<'c>> {
        let b = &self.builder;
        let flag = b.build_alloca(self.int, "")?;
        let length = b.build_alloca(self.word, "")?;
        b.build_store(flag, self.int.const_zero())?;
        b.build_store(length, self.word.const_int(4, false))?;
        let name = b.build_global_string_ptr(name, "")?.as_pointer_value();
        let arguments = [
            name.into(),
            flag.into(),
            length.into(),
            self.pointer.const_null().into(),
            self.word.const_zero().into(),
        ];
        self.library_call("sysctlbyname", self.int, &arguments)?;
        Ok(b.build_load(self.int, flag, "")?.into_int_value())
    }

    fn register(&self, address: u64) -> Built<IntValue<'c>> {
        Ok(self.assembly("ldr $0, [$1]", "=r,r", &[address], 1)?.into_int_value())
    }
}
