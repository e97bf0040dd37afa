//! What a bundle holds beside its model.

use std::path::Path;

use tensorkiln_hf_import::{Decoder, Generation, Sampling, Serving, Tokenizer};
use tensorkiln_ir::Diagnostic;
use tensorkiln_litertlm_file::{
    Backend, Bundle, Channel, ChatTemplate, Metadata, ModelType, Sampler, SpecialTokens, TokenIds,
};

use crate::output::Envelope;
use crate::summary::printable;
use crate::{BundleSummary, Summary};

/// What Qwen3 and SmolLM3 put around their reasoning.
const THOUGHT: [&str; 2] = ["<think>", "</think>"];

/// The bundle for the model in `folder`. It adds to `notes` what a user of that might not expect.
pub(super) fn of_folder(
    folder: &Path,
    decoder: &Decoder,
    tokenizer: &Tokenizer,
    serving: &Serving,
    backend: Backend,
    notes: &mut Vec<String>,
) -> Result<Bundle, Diagnostic> {
    check_lengths(serving)?;
    let Generation { stop_tokens, suppressed_tokens, sampling, .. } =
        Generation::read(folder, tokenizer)?;
    if stop_tokens.is_empty() {
        let error =
            Diagnostic::invalid("the model has no token that ends a text, and LiteRT-LM needs one");
        return Err(error.help("set \"eos_token_id\" in generation_config.json"));
    }
    let tokens = SpecialTokens {
        named: tokenizer.special_tokens.clone(),
        start: tokenizer.start_token.and_then(|id| tokenizer.token(id)),
        stops: stop_tokens.iter().filter_map(|&id| tokenizer.token(id)).collect(),
    };
    let source = tokenizer.chat_template.as_deref();
    let template = source.map(|source| ChatTemplate::translate(source, &tokens)).transpose()?;
    let remark = match &template {
        None => Some("the model has no chat template, so a chat's messages are joined as plain text"),
        Some(template) => template.rewrites_history.then_some(
            "a new message can make the chat template rewrite earlier ones, such as a system message, \
             and LiteRT-LM then ends the chat with an error",
        ),
    };
    notes.extend(remark.map(str::to_owned));

    let [start, end] = THOUGHT.map(str::to_owned);
    let reasons = source.is_some_and(|source| source.contains(&start));
    let sampler = |Sampling { top_k, top_p, temperature }| {
        Sampler::nucleus(
            if top_k == 0 { decoder.vocabulary() as u32 } else { top_k },
            top_p,
            temperature,
        )
    };
    let metadata = Metadata {
        start_token: tokenizer.start_token.map(Into::into),
        stop_tokens: stop_tokens.into_iter().map(Into::into).collect(),
        sampler: sampling.map(sampler),
        context_length: serving.context_length as u32,
        model_type: Some(ModelType::of(decoder.model_type())),
        chat_template: template.map(|template| template.text),
        channels: Vec::from_iter(reasons.then(|| Channel { name: "thought".into(), start, end })),
        suppressed_tokens: (!suppressed_tokens.is_empty())
            .then_some(TokenIds { ids: suppressed_tokens }),
    };
    Ok(Bundle::new(&metadata, &tokenizer.definition, backend))
}

/// To LiteRT-LM a prime above 10 stands for a size that is set on loading. It rewrites every multiple of that in the graph.
fn check_lengths(serving: &Serving) -> Result<(), Diagnostic> {
    let is_prime = |size: usize| (2..=size.isqrt()).all(|factor| !size.is_multiple_of(factor));
    let prefills = serving.prefill_lengths.iter().map(|&length| ("prefill_lengths", length));
    let mut sizes = prefills.chain([("context_length", serving.context_length)]);
    match sizes.find(|&(_, size)| size > 10 && is_prime(size)) {
        Some((setting, size)) => {
            let problem = format!(
                "LiteRT-LM takes a prime such as {size} for a placeholder, and would resize the model"
            );
            Err(Diagnostic::options(problem).help(format!("pass `{setting}` {}", size - 1)))
        }
        None => Ok(()),
    }
}

/// What goes around the model of `summary` in `bundle`. The summary becomes that of the whole file.
pub(crate) fn wrap(bundle: &Bundle, summary: &mut Summary) -> Result<Envelope, Diagnostic> {
    let [before, after] = bundle.envelope(summary.size);
    let envelope = Envelope { before, after };
    summary.size += envelope.size();
    summary.bundle = Some(describe(bundle)?);
    let others = bundle.other_models().map(|section| printable(&section.description()));
    summary.notes.extend(others.map(|other| format!("the bundle's {other} is copied as it is")));
    Ok(envelope)
}

pub(crate) fn describe(bundle: &Bundle) -> Result<BundleSummary, Diagnostic> {
    let Metadata { start_token, stop_tokens, context_length, chat_template, .. } =
        bundle.metadata()?;
    Ok(BundleSummary {
        sections: bundle.sections().iter().map(|section| section.description()).collect(),
        context_length: (context_length > 0).then_some(context_length as usize),
        start_token: start_token.map(|token| token.to_string()),
        stop_tokens: stop_tokens.iter().map(ToString::to_string).collect(),
        chat_template,
    })
}
