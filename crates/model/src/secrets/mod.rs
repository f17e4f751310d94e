//! Masks what looks like a secret: a value that its name gives away, a password in a URL, a well-known kind of token.
//!
//! Every launch that writes a record comes through here, so this is one pass over the text and no regex.

mod named;
mod secrecy;
mod shapes;
#[cfg(test)]
mod tests;
mod text;

use std::borrow::Cow;
use std::ops::Range;

use named::{DEFINING, Name, USER_OPTIONS};
use secrecy::Secrecy;
pub use text::MASK;
use text::{Uncoloured, is_in_name, length_while, shifted};

pub fn mask(text: &str) -> Cow<'_, str> {
    let plain = Uncoloured::new(text);
    let (mut masked, mut done) = (String::new(), 0);
    for secret in secrets_in(&plain.text) {
        let secret = plain.in_original(secret);
        masked.extend([&text[done..secret.start.max(done)], MASK]);
        done = secret.end.max(done);
    }
    if masked.is_empty() { text.into() } else { (masked + &text[done..]).into() }
}

pub fn mask_in_place(text: &mut String) {
    if let Cow::Owned(masked) = mask(text) {
        *text = masked;
    }
}

/// The value of a variable or option.
pub fn mask_value(name: &str, value: &mut String) {
    if is_named_secret(name, value) { *value = MASK.into() } else { mask_in_place(value) }
}

/// Whether [`mask_value`] would mask any of it.
pub fn holds_secret(name: &str, value: &str) -> bool {
    is_named_secret(name, value) || mask(value) != value
}

fn is_named_secret(name: &str, value: &str) -> bool {
    Secrecy::of(name).is_some_and(|secrecy| secrecy.covers(value))
}

/// A command keeps its number of words. A value is all of its word, spaces included.
pub fn mask_command(words: &mut [String]) {
    let mut option = String::new();
    for word in words {
        let (name, rest) = word.split_at(length_while(word, is_in_name));
        let takes_value = name.starts_with('-') || DEFINING.iter().any(|defining| option.ends_with(defining));
        let next_option = if takes_value && rest.is_empty() { name.to_owned() } else { String::new() };
        match rest.strip_prefix('=') {
            _ if USER_OPTIONS.contains(&option.as_str()) && rest.len() > 1 && rest.starts_with(':') => {
                *word = format!("{name}:{MASK}")
            }
            Some(value) if is_named_secret(name, value) => *word = format!("{name}={MASK}"),
            _ if word.starts_with('-') => mask_in_place(word),
            _ => mask_value(&option, word),
        }
        option = next_option;
    }
}

/// In order, and without overlap.
fn secrets_in(text: &str) -> Vec<Range<usize>> {
    let (mut secrets, mut at) = (Vec::<Range<usize>>::new(), 0);
    while let Some(gap) = text[at..].find(is_in_name) {
        let word = at + gap..at + gap + length_while(&text[at + gap..], is_in_name);
        at = word.end;
        if let Some(mut secret) = secret_at(text, word) {
            // The end of a private key reaches back, over what was found in its lines.
            while let Some(inside) = secrets.pop_if(|earlier| earlier.end > secret.start) {
                secret.start = secret.start.min(inside.start);
            }
            at = at.max(secret.end);
            secrets.push(secret);
        }
    }
    secrets
}

/// The secret that the word at this place is, or marks.
fn secret_at(text: &str, place: Range<usize>) -> Option<Range<usize>> {
    let (before, word, after) = (&text[..place.start], &text[place.clone()], &text[place.end..]);
    if shapes::is_token(word) {
        return Some(shifted(0..word.trim_end_matches('.').len(), place.start));
    }
    if let Some(address) = after.strip_prefix("://") {
        let secret = shapes::password_in_url(address).or_else(|| shapes::webhook_path(address))?;
        return Some(shifted(secret, text.len() - address.len()));
    }
    shapes::private_key(text, place.start).or_else(|| Some(shifted(Name { before, word, after }.secret()?, place.end)))
}
