//! Builds functions and calls. Every function takes pointers and then one word, and returns nothing.

use melior::dialect::func;
use melior::ir::attribute::{
    ArrayAttribute, DictionaryAttribute, FlatSymbolRefAttribute, StringAttribute, TypeAttribute,
};
use melior::ir::r#type::FunctionType;
use melior::ir::{Attribute, Identifier, Region};

use super::builder::{Builder, Raw};
use super::pointer::Pointer;
use super::value::Value;

pub(super) struct Signature<'a> {
    pub(super) name: &'a str,
    /// For each pointer, whether nothing writes to what it points to.
    pub(super) constant: &'a [bool],
}

impl<'c> Builder<'c> {
    fn function_type(&self, pointers: usize) -> FunctionType<'c> {
        let inputs = [vec![self.pointer_type(); pointers], vec![self.ty(self.word, 1)]].concat();
        FunctionType::new(self.context, &inputs, &[])
    }

    fn add_function(
        &self,
        name: &str,
        ty: FunctionType<'c>,
        region: Region<'c>,
        attribute: (&str, Attribute<'c>),
    ) {
        let attributes = [(Identifier::new(self.context, attribute.0), attribute.1)];
        let name = StringAttribute::new(self.context, name);
        self.append(func::func(
            self.context,
            name,
            TypeAttribute::new(ty.into()),
            region,
            &attributes,
            self.location,
        ));
    }

    /// Adds a function to the module, whatever else is open.
    pub(super) fn function(
        &'c self,
        signature: Signature<'_>,
        body: impl FnOnce(Vec<Pointer<'c>>, Value<'c>),
    ) {
        let count = signature.constant.len();
        let ty = self.function_type(count);
        let inputs = Vec::from_iter((0..=count).filter_map(|at| ty.input(at).ok()));
        let interrupted = self.leave_to_module();
        let region = self.region(&inputs, |arguments| {
            let pointers = arguments[..count].iter().map(|&raw| Pointer { builder: self, raw });
            body(
                pointers.collect(),
                Value { builder: self, raw: arguments[count], dtype: self.word, lanes: 1 },
            );
            func::r#return(&[], self.location)
        });
        let unaliased =
            [(Identifier::new(self.context, "llvm.noalias"), Attribute::unit(self.context))];
        let of_input = |&is_constant: &bool| {
            DictionaryAttribute::new(self.context, &unaliased[..is_constant.into()]).into()
        };
        let of_inputs = Vec::from_iter(signature.constant.iter().chain([&false]).map(of_input));
        self.add_function(
            signature.name,
            ty,
            region,
            ("arg_attrs", ArrayAttribute::new(self.context, &of_inputs).into()),
        );
        self.resume(interrupted);
    }

    fn call_with(&self, name: &str, operands: &[Raw<'c>]) {
        self.append(func::call(
            self.context,
            FlatSymbolRefAttribute::new(self.context, name),
            operands,
            &[],
            self.location,
        ));
    }

    pub(super) fn call(&self, name: &str, pointers: &[Pointer<'c>], word: Value<'c>) {
        self.call_with(
            name,
            &Vec::from_iter(pointers.iter().map(|pointer| pointer.raw).chain([word.raw])),
        );
    }

    /// Declares a function that takes a pointer, and a function of one pointer to call with it.
    pub(super) fn declare_dispatcher(&self, name: &str) {
        let ty = FunctionType::new(
            self.context,
            &[self.pointer_type(), self.function_type(1).into()],
            &[],
        );
        let private = StringAttribute::new(self.context, "private").into();
        self.add_function(name, ty, Region::new(), ("sym_visibility", private));
    }

    pub(super) fn dispatch(&self, dispatcher: &str, argument: Pointer<'c>, task: &str) {
        let task = FlatSymbolRefAttribute::new(self.context, task);
        let task =
            self.shared(func::constant(self.context, task, self.function_type(1), self.location));
        self.call_with(dispatcher, &[argument.raw, task]);
    }
}
