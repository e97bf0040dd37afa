//! `#[derive(Op)]`. Use it through `tensorkiln-ir`, which documents it.
//!
//! The derive emits a static table and two short functions per op. Parsing, printing and
//! verifying are shared code that reads the table, which keeps large dialects quick to build.
//!
//! ```
//! use tensorkiln_ir::{Dialect, Op, Value, ops};
//!
//! static TOY: Dialect = Dialect { ops: &[ops![Repeat]], ..Dialect::named("toy") };
//!
//! #[derive(Op)]
//! #[op(name = "toy.repeat", dialect = TOY, pure)]
//! struct Repeat {
//!     input: Value,
//!     #[op(default = 2)]
//!     times: i64,
//! }
//!
//! assert_eq!(Repeat::def().name(), "toy.repeat");
//! ```

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Data, DeriveInput, Error, Expr, Ident, Path, Result, Token, parse_macro_input};

/// Implements `Op` for a struct whose fields are an op's operands, attributes and regions.
#[proc_macro_derive(Op, attributes(op))]
pub fn derive_op(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    expand(&input).unwrap_or_else(Error::into_compile_error).into()
}

/// What the `#[op(...)]` attributes on the struct say.
#[derive(Default)]
struct Declaration {
    name: Option<Expr>,
    dialect: Option<Path>,
    results: Option<TokenStream>,
    traits: Vec<Ident>,
    extensions: Vec<TokenStream>,
}

impl Declaration {
    fn parse(input: &DeriveInput) -> Result<Self> {
        let op = &input.ident;
        let mut this = Self::default();
        for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("op")) {
            attribute.parse_nested_meta(|meta| {
                let key = meta.path.require_ident()?;
                match key.to_string().as_str() {
                    "name" => this.name = Some(meta.value()?.parse()?),
                    "dialect" => this.dialect = Some(meta.value()?.parse()?),
                    "variadic_results" => this.results = Some(quote!(None)),
                    "results" => {
                        let count: Expr = meta.value()?.parse()?;
                        this.results = Some(quote!(Some(#count)));
                    }
                    "syntax" => {
                        let template: Expr = meta.value()?.parse()?;
                        this.extensions.push(quote!(ir::text::Syntax::Template(#template)));
                    }
                    "with" => {
                        let data: Expr = meta.value()?.parse()?;
                        this.extensions.push(quote!(#data));
                    }
                    "implements" => meta.parse_nested_meta(|interface| {
                        let interface = interface.path;
                        this.extensions.push(quote! {
                            ir::op::Implementation::<dyn #interface>(|storage, op| {
                                Some(Box::new(storage.get::<#op>(op)?))
                            })
                        });
                        Ok(())
                    })?,
                    flag => this.traits.push(format_ident!(
                        "{}",
                        flag.to_uppercase(),
                        span = key.span()
                    )),
                }
                Ok(())
            })?;
        }
        Ok(this)
    }
}

/// The three places where one field of the struct appears in the generated code.
struct FieldCode {
    entry: TokenStream,
    read: TokenStream,
    write: TokenStream,
}

fn field_code(field: &syn::Field) -> Result<FieldCode> {
    let ident = field.ident.as_ref().ok_or_else(|| Error::new_spanned(field, "name this field"))?;
    let mut name = ident.to_string();
    let mut default = None;
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("op")) {
        attribute.parse_nested_meta(|meta| {
            if meta.path.is_ident("name") {
                name = meta.value()?.parse::<syn::LitStr>()?.value();
            } else if !meta.path.is_ident("default") {
                return Err(meta.error("expected `name` or `default`"));
            } else if meta.input.peek(Token![=]) {
                let value: Expr = meta.value()?.parse()?;
                default = Some(quote!(unwrap_or(#value)));
            } else {
                default = Some(quote!(unwrap_or_default()));
            }
            Ok(())
        })?;
    }
    let ty = &field.ty;
    let has_default = default.is_some();
    Ok(FieldCode {
        entry: quote!(ir::op::FieldDef {
            name: #name,
            kind: <#ty as ir::op::Field>::KIND,
            optional: #has_default | <#ty as ir::op::Field>::OPTIONAL,
            short: <#ty as ir::op::Field>::SHORT,
        }),
        read: match default {
            Some(or_default) => {
                quote!(#ident: <Option<#ty> as ir::op::Field>::read(reader, #name)?.#or_default)
            }
            None => quote!(#ident: ir::op::Field::read(reader, #name)?),
        },
        write: quote!(ir::op::Field::write(self.#ident, writer, #name);),
    })
}

fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new_spanned(input, "an op is a struct"));
    };
    let op = &input.ident;
    let Declaration { name, dialect, results, traits, extensions } = Declaration::parse(input)?;
    let name = name.ok_or_else(|| Error::new_spanned(op, "add #[op(name = \"dialect.op\")]"))?;
    let dialect = dialect.map_or(quote!(crate::DIALECT), |path| quote!(#path));
    let results = results.unwrap_or(quote!(Some(1)));
    let fields = data.fields.iter().map(field_code).collect::<Result<Vec<_>>>()?;
    let entries = fields.iter().map(|field| &field.entry);
    let reads = fields.iter().map(|field| &field.read);
    let writes = fields.iter().map(|field| &field.write);

    Ok(quote! {
        const _: () = {
            use ::tensorkiln_ir as ir;

            static DEF: ir::OpDef = ir::OpDef::declare(
                #name,
                &#dialect,
                ir::Traits::NONE #(.and(ir::Traits::#traits))*,
                &[#(#entries),*],
                #results,
                |reader| <#op as ir::Op>::read(reader).map(drop),
                &[#(&#extensions),*],
            );

            #[allow(unused_variables)]
            impl ir::Op for #op {
                fn def() -> &'static ir::OpDef {
                    &DEF
                }

                fn read(
                    reader: &mut ir::op::Reader<'_>,
                ) -> ::std::result::Result<Self, ir::Diagnostic> {
                    Ok(Self { #(#reads),* })
                }

                fn write(self, writer: &mut ir::op::Writer) {
                    #(#writes)*
                }
            }
        };
    })
}
