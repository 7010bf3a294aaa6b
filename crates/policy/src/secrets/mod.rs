//! Finds tokens, keys and passwords in text, and replaces them: for the journal here, and for a model in `results`.

mod carried;
mod cursor;
mod in_files;
pub mod json;
mod known;
mod likeness;
mod named;
mod pem;
mod personal;
mod placeholder;
mod results;
mod scan;
mod shapes;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use regex::bytes::Regex;

pub use self::carried::Carried;
pub use self::in_files::{may_hold_secrets, secrets_in_file, secrets_in_variable};
pub use self::known::{KnownValue, KnownValues};
pub(crate) use self::named::names_secret;
pub use self::placeholder::{holds_placeholder, with_uniform_placeholders};
pub use self::results::{Finding, Findings, Kind, ResultMasker, Treatment};
use crate::policy::{Settings, Shape};

/// How a text is written. Masking keeps valid JSON valid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Plain,
}

/// Whether `text` holds something that looks like a token, key or password.
/// A placeholder counts, so that a replay treats it as the run treated the secret.
pub fn holds_secret(text: &str) -> bool {
    holds_placeholder(text.as_bytes()) || !scan::secrets(text.as_bytes(), Syntax::Plain).is_empty()
}

/// `json` with every secret of a built-in shape replaced by the same placeholder.
pub fn without_secrets(json: &str) -> String {
    let masked = Masker::built_in([0; 16]).mask(json.as_bytes(), Syntax::Json);
    String::from_utf8_lossy(&with_uniform_placeholders(&masked)).into_owned()
}

/// `text` with its secrets left out, to show to a person.
pub fn masked(text: &str) -> String {
    String::from_utf8_lossy(&Masker::built_in([0; 16]).mask(text.as_bytes(), Syntax::Plain)).into_owned()
}

/// A masking pattern that is not a regular expression.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("the masking pattern `{pattern}` is not a regular expression")]
#[diagnostic(help("correct it in the policy's [journal] or [results] table"))]
pub struct PatternError {
    pattern: String,
    #[source]
    cause: regex::Error,
}

/// The user's own shapes. Where one has a group, only that is masked.
#[derive(Debug, Default)]
struct Patterns(Vec<Regex>);

impl Patterns {
    fn add(&mut self, patterns: &[String]) -> Result<(), PatternError> {
        for pattern in patterns {
            if self.0.iter().all(|known| known.as_str() != pattern) {
                self.0.push(
                    Regex::new(pattern).map_err(|cause| PatternError { pattern: pattern.clone(), cause })?,
                );
            }
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn find(&self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        (self.0.iter())
            .filter(|pattern| pattern.is_match(text))
            .flat_map(|pattern| pattern.captures_iter(text))
            .filter_map(|found| found.get(1).or(found.get(0)))
            .filter(|secret| !secret.is_empty() && !placeholder::is_placeholder(secret.as_bytes()))
            .map(|secret| secret.range())
    }
}

/// Replaces each secret by a placeholder. Equal secrets get equal placeholders from one masker.
#[derive(Debug, Default)]
pub struct Masker {
    patterns: Patterns,
    masks_personal: bool,
    known: Arc<KnownValues>,
    salt: [u8; 16],
}

impl Masker {
    /// A masker for the built-in shapes and all that `settings` ask for.
    /// Whoever knows `salt` can test guesses against a placeholder, so it must be random and never stored.
    pub fn new(settings: &Settings, salt: [u8; 16]) -> Result<Self, PatternError> {
        let mut masker = Self::built_in(salt);
        masker.add(settings).map(|()| masker)
    }

    pub fn built_in(salt: [u8; 16]) -> Self {
        Self { salt, ..Self::default() }
    }

    /// What is kept from a model is kept from the journal too.
    pub fn add(&mut self, settings: &Settings) -> Result<(), PatternError> {
        self.masks_personal |= settings.results.mask.contains(&Shape::Personal);
        self.patterns.add(&settings.journal.mask).and(self.patterns.add(&settings.results.patterns))
    }

    pub fn set_known(&mut self, known: Arc<KnownValues>) {
        self.known = known;
    }

    /// `text` without its secrets: borrowed if it has none.
    pub fn mask<'a>(&self, text: &'a [u8], syntax: Syntax) -> Cow<'a, [u8]> {
        let mut text = Cow::Borrowed(text);
        // These come first, since a shape may cover only the start of one.
        if !self.known.is_empty() {
            self.mask_decoded(&mut text, syntax, |text| {
                self.known.find(text).map(|(span, _)| span).collect()
            });
        }
        if let Some(masked) = self.mask_spans(&text, scan::secrets(&text, syntax)) {
            text = masked.into();
        }
        if self.masks_personal || !self.patterns.is_empty() {
            self.mask_decoded(&mut text, syntax, |text| {
                let personal = self.masks_personal.then(|| personal::find(text).map(|(span, _)| span));
                let mut spans = self.patterns.find(text).chain(personal.into_iter().flatten()).collect();
                scan::merge(&mut spans);
                spans
            });
        }
        text
    }

    /// As [`Self::mask`] for JSON that also lists paths. A word that is a secret by its place in a command may have
    /// been taken for a file's name, and nothing about that path would show it.
    pub fn mask_with_paths<'a>(&self, json: &'a [u8]) -> Cow<'a, [u8]> {
        const MOST_SECRETS: usize = 64;
        let Cow::Owned(mut masked) = self.mask(json, Syntax::Json) else { return Cow::Borrowed(json) };
        for secret in scan::secrets(json, Syntax::Json).into_iter().take(MOST_SECRETS).map(|span| &json[span])
        {
            let places = memchr::memmem::find_iter(&masked, secret).map(|start| start..start + secret.len());
            let is_name = |span: &Range<usize>| {
                masked[..span.start].ends_with(b"/") && matches!(masked.get(span.end), Some(b'/' | b'"'))
            };
            masked = self.mask_spans(&masked, places.filter(is_name).collect()).unwrap_or(masked);
        }
        Cow::Owned(masked)
    }

    fn mask_spans(&self, text: &[u8], spans: Vec<Range<usize>>) -> Option<Vec<u8>> {
        let placeholder = |secret: &[u8]| placeholder::for_journal(&self.salt, secret);
        (!spans.is_empty()).then(|| replace(text, spans, placeholder).into_owned())
    }

    /// Masks what `find` finds in the text as a person sees it, so each string of JSON is decoded first.
    fn mask_decoded(&self, text: &mut Cow<[u8]>, syntax: Syntax, find: impl Fn(&[u8]) -> Vec<Range<usize>>) {
        let masked = match std::str::from_utf8(text) {
            Ok(json) if syntax == Syntax::Json => json::rewrite(json, |_, scalar, text| {
                (scalar == json::Scalar::Text).then_some(())?;
                Some(
                    String::from_utf8_lossy(&self.mask_spans(text.as_bytes(), find(text.as_bytes()))?)
                        .into_owned(),
                )
            })
            .map(String::into_bytes),
            _ => self.mask_spans(text, find(text)),
        };
        if let Some(masked) = masked {
            *text = masked.into();
        }
    }
}

/// Rewrites the parts of `text` at `spans`, which ascend and do not overlap.
fn replace(
    text: &[u8],
    spans: impl IntoIterator<Item = Range<usize>>,
    replacement: impl Fn(&[u8]) -> String,
) -> Cow<'_, [u8]> {
    let (mut out, mut copied) = (Vec::new(), 0);
    for span in spans {
        out.extend_from_slice(&text[copied..span.start]);
        copied = span.end;
        out.extend(replacement(&text[span]).bytes());
    }
    if copied == 0 {
        return Cow::Borrowed(text);
    }
    out.extend_from_slice(&text[copied..]);
    Cow::Owned(out)
}
