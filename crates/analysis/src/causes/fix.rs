//! A cause's fix, as sentences that each hold for some jobs only. `docs/signatures.md` describes the format.

use mpi_check_model::observation::Observation;
use serde::{Deserialize, Serialize, Serializer};

use super::traits::JobTraits;
use crate::pattern::Pattern;

/// The condition that only a broad pattern matched, so that a specific fix would be a guess.
const GENERAL: &str = "general";

/// A list of choices. Of each, the first sentence that holds is said.
#[derive(Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct FixTemplate(Vec<Vec<Sentence>>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a sentence, a table with `say` and any of `if`, `about` and `ends`, or a list")]
enum Written {
    Plain(String),
    List(Vec<Written>),
    Conditional(Sentence),
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Sentence {
    /// Traits that the job must all have. `a|b` is either, and `!a` the lack of one.
    #[serde(default, rename = "if")]
    condition: String,
    /// What the summary or a line of the evidence must match.
    about: Option<Pattern>,
    /// Nothing is said after it.
    #[serde(default)]
    ends: bool,
    say: String,
}

impl Written {
    fn into_choice(self) -> Vec<Sentence> {
        match self {
            Written::Plain(say) => vec![Sentence { say, ..Sentence::default() }],
            Written::Conditional(sentence) => vec![sentence],
            Written::List(list) => list.into_iter().flat_map(Written::into_choice).collect(),
        }
    }
}

impl TryFrom<Written> for FixTemplate {
    type Error = String;

    fn try_from(written: Written) -> Result<FixTemplate, String> {
        let choices: Vec<Vec<Sentence>> = match written {
            Written::List(list) => list.into_iter().map(Written::into_choice).collect(),
            single => vec![single.into_choice()],
        };
        let mut names = choices.iter().flatten().flat_map(|sentence| sentence.condition.split([' ', '|', '!']));
        match names.find(|&name| !["", GENERAL].contains(&name) && JobTraits::title(name).is_none()) {
            Some(name) => Err(format!("unknown trait `{name}` in a fix")),
            None => Ok(FixTemplate(choices)),
        }
    }
}

impl FixTemplate {
    /// The sentences that suit this job and what was seen in it.
    pub fn fit(&self, traits: &JobTraits, seen: &Observation) -> String {
        let node = if let [node] = seen.nodes.as_slice() { Some(node.as_str()) } else { None };
        let mut said = Vec::new();
        for choice in &self.0 {
            let Some(sentence) = choice.iter().find(|sentence| sentence.holds(traits, seen, node)) else { continue };
            said.push(sentence.filled(traits.id.as_deref(), node));
            if sentence.ends {
                break;
            }
        }
        said.join(" ")
    }

    /// All sentences, each with its condition, as the cause's page shows them.
    pub fn listing(&self) -> String {
        if let [choice] = self.0.as_slice()
            && let [only] = choice.as_slice()
            && only.label().is_none()
        {
            return only.filled(None, None);
        }
        let item = |(at, sentence): (usize, &Sentence)| {
            let label = sentence.label().or((at > 0).then(|| "Otherwise".into()));
            format!("- {}{}", label.map(|label| label + ": ").unwrap_or_default(), sentence.filled(None, None))
        };
        self.0.iter().flat_map(|choice| choice.iter().enumerate().map(item)).collect::<Vec<_>>().join("\n")
    }

    /// What is wrong with its patterns. This compiles them.
    pub fn fault(&self) -> Option<String> {
        self.0.iter().flatten().find_map(|sentence| sentence.about.as_ref()?.regex().err().map(ToString::to_string))
    }
}

impl Serialize for FixTemplate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.listing())
    }
}

impl Sentence {
    fn holds(&self, traits: &JobTraits, seen: &Observation, node: Option<&str>) -> bool {
        let has = |name: &str| if name == GENERAL { seen.is_general } else { traits.has(name) };
        let is_met = |term: &str| term.strip_prefix('!').map_or_else(|| term.split('|').any(has), |name| !has(name));
        let mut texts = seen.evidence.iter().flat_map(|quote| quote.text.lines()).chain([seen.summary.as_str()]);
        self.condition.split_whitespace().all(is_met)
            && (node.is_some() || !self.say.contains("{node}"))
            && self.about.as_ref().is_none_or(|about| texts.any(|text| about.is_match(text)))
    }

    fn filled(&self, job: Option<&str>, node: Option<&str>) -> String {
        // These stand inside commands, so a name that a shell would act on is left to the reader.
        let is_plain = |word: &&str| word.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c));
        let text = self.say.replace("{job}", job.filter(is_plain).unwrap_or("JOB"));
        text.replace("{node}", node.filter(is_plain).unwrap_or("NODE"))
    }

    fn label(&self) -> Option<String> {
        let title = |name| JobTraits::title(name).unwrap_or("a message that says little");
        let terms = self.condition.split_whitespace().map(|term| match term.strip_prefix('!') {
            Some(name) => format!("no {}", title(name)),
            None => term.split('|').map(title).collect::<Vec<_>>().join(" or "),
        });
        let about = self.about.iter().map(|about| format!("a message that matches `{}`", about.source()));
        let node = self.say.contains("{node}").then(|| "a known node".to_owned());
        let parts: Vec<String> = terms.chain(about).chain(node).collect();
        (!parts.is_empty()).then(|| format!("With {}", parts.join(" and ")))
    }
}
