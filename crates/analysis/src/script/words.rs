//! Expands a script's words as far as that can be done without running anything.

use brush_parser::ParserOptions;
use brush_parser::word::{self, Parameter, ParameterExpr, SpecialParameter, WordPiece, WordPieceWithSource};
use mpi_check_model::Environment;
use mpi_check_model::secrets::holds_secret;

/// Stands in a word for a part that only the shell knew.
pub const UNKNOWN: char = '\u{fffd}';
/// A loop can double a variable in each round.
const LONGEST_VALUE: usize = 4096;

pub fn is_known(word: &str) -> bool {
    !word.contains(UNKNOWN)
}

#[derive(Default)]
pub struct Expansion {
    pub fields: Vec<String>,
    /// The commands inside `$(…)`.
    pub substitutions: Vec<String>,
    /// Whether the last field goes on with the next piece.
    is_open: bool,
}

impl Expansion {
    /// A variable that is not among `variables` is unknown, and not empty: a sourced file may have set it.
    pub fn of(word: &str, variables: &Environment) -> Expansion {
        let mut expansion = Expansion::default();
        match word::parse(word, &ParserOptions::default()) {
            Ok(pieces) => expansion.add(&pieces, false, variables),
            Err(_) => expansion.push_unknown(),
        }
        expansion
    }

    fn add(&mut self, pieces: &[WordPieceWithSource], is_quoted: bool, variables: &Environment) {
        for WordPieceWithSource { piece, .. } in pieces {
            let value = match piece {
                WordPiece::Text(text) if !is_quoted && text.contains('{') => None,
                WordPiece::Text(text) | WordPiece::SingleQuotedText(text) | WordPiece::AnsiCQuotedText(text) => {
                    self.push(text);
                    continue;
                }
                WordPiece::EscapeSequence(text) => {
                    self.push(text.strip_prefix('\\').unwrap_or(text));
                    continue;
                }
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.push("");
                    self.add(inner, true, variables);
                    continue;
                }
                WordPiece::TildePrefix(user) if user.is_empty() => variables.get("HOME").cloned(),
                WordPiece::ParameterExpansion(expression) => parameter(expression, variables),
                WordPiece::CommandSubstitution(command) | WordPiece::BackquotedCommandSubstitution(command) => {
                    self.substitutions.push(command.clone());
                    variables.get("PWD").filter(|_| command.trim() == "pwd").cloned()
                }
                WordPiece::TildePrefix(_) | WordPiece::ArithmeticExpression(_) => None,
            };
            match value.filter(|value| value.len() <= LONGEST_VALUE) {
                None => self.push_unknown(),
                Some(value) if is_quoted && !is_all_arguments(piece) => self.push(&value),
                Some(value) => {
                    for (at, field) in value.split_whitespace().enumerate() {
                        self.is_open &= at == 0;
                        self.push(field);
                    }
                }
            }
        }
    }

    fn push(&mut self, text: &str) {
        match self.fields.last_mut().filter(|_| self.is_open) {
            Some(field) => field.push_str(text),
            None => self.fields.push(text.to_owned()),
        }
        self.is_open = true;
    }

    fn push_unknown(&mut self) {
        self.push(UNKNOWN.encode_utf8(&mut [0; 4]));
    }
}

/// `"$@"` keeps its words apart.
fn is_all_arguments(piece: &WordPiece) -> bool {
    matches!(piece, WordPiece::ParameterExpansion(ParameterExpr::Parameter { parameter, .. }) if name(parameter) == "@")
}

/// Empty for those that only the shell can know.
fn name(parameter: &Parameter) -> String {
    match parameter {
        Parameter::Named(name) => name.clone(),
        Parameter::Positional(number) => number.to_string(),
        Parameter::Special(SpecialParameter::AllPositionalParameters { .. }) => "@".into(),
        _ => String::new(),
    }
}

fn parameter(expression: &ParameterExpr, variables: &Environment) -> Option<String> {
    let (parameter, value) = match expression {
        ParameterExpr::Parameter { parameter, indirect: false }
        | ParameterExpr::IndicateErrorIfNullOrUnset { parameter, indirect: false, .. } => {
            (parameter, variables.get(&name(parameter))?.clone())
        }
        ParameterExpr::UseDefaultValues { parameter, indirect: false, default_value, .. }
        | ParameterExpr::AssignDefaultValues { parameter, indirect: false, default_value, .. } => {
            let default = || Some(Expansion::of(default_value.as_ref()?, variables).fields.join(" "));
            (parameter, variables.get(&name(parameter)).filter(|value| !value.is_empty()).cloned().or_else(default)?)
        }
        _ => return None,
    };
    // Apart from its variable's name, nothing could tell a secret any more.
    (!holds_secret(&name(parameter), &value)).then_some(value)
}

/// Whether a text has this name as a word, or as a part of a path.
pub fn mentions(text: &str, name: &str) -> bool {
    position(text, name).is_some()
}

pub fn position(text: &str, name: &str) -> Option<usize> {
    let is_in_name = |c: char| c.is_alphanumeric() || "_-.".contains(c);
    let stands_alone = |at: &usize| {
        let after = text[at + name.len()..].trim_start_matches('.');
        !text[..*at].ends_with(is_in_name) && !after.starts_with(is_in_name)
    };
    text.match_indices(name).map(|(at, _)| at).find(stands_alone).filter(|_| name.contains(char::is_alphanumeric))
}
