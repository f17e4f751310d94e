//! Finds the one signature that speaks for each line.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use mpi_check_model::observation::Role;
use mpi_check_model::rankset::RankSet;

use super::line::{Line, following, shape};
use super::pattern::{Captures, Pattern};
use super::signature::{Quote, Signature};
use super::{Signatures, quote};
use crate::diagnose::weight;

/// How many lines away `near`, `with` and `repeated` look.
const NEAR: usize = 12;
const WITH: usize = 30;
const REPEAT: usize = 30;

pub struct Hit<'a> {
    /// The index of its line.
    pub at: usize,
    pub signature: &'a Signature,
    /// The signature's role, until the rest of the log says otherwise.
    pub role: Role,
    pub ranks: RankSet,
    captures: Captures,
}

impl Hit<'_> {
    pub fn capture(&self, name: &str) -> Option<&str> {
        self.captures.iter().find(|(captured, _)| captured == name).map(|(_, value)| value.as_str())
    }

    /// The key words of its message.
    pub fn what<'a>(&'a self, lines: &'a [Line]) -> &'a str {
        self.capture("what").unwrap_or(&lines[self.at].flat)
    }
}

pub fn find<'a>(signatures: &'a Signatures, lines: &[Line]) -> Vec<Hit<'a>> {
    let mut is_anywhere: HashMap<usize, bool> = HashMap::new();
    let mut hits = Vec::new();
    // Lines of a known message, in which a broad pattern would find only that message again.
    let mut quoted = HashSet::new();
    for (at, line) in lines.iter().enumerate() {
        let mut matches: Vec<_> = signatures.matches(&line.flat).collect();
        matches.sort_by_key(|&(id, _)| (precedence(&signatures.all[id]), id));
        let around = |reach: usize| &lines[at.saturating_sub(reach)..lines.len().min(at + reach + 1)];
        let holds = |&(id, pattern): &(usize, &Pattern)| {
            let Signature { next, near, anywhere, repeated, .. } = &signatures.all[id];
            let is_copy = |other: &&Line| are_alike(line, other) && pattern.is_match(&other.flat);
            let mut later = following(lines, at).map(|(_, line)| &line.flat).filter(|flat| !flat.is_empty());
            next.as_ref().is_none_or(|next| later.next().is_some_and(|flat| next.is_match(flat)))
                && near.as_ref().is_none_or(|near| around(NEAR).iter().any(|other| near.is_match(&other.flat)))
                && (!repeated || around(REPEAT).iter().filter(is_copy).nth(1).is_some())
                && anywhere.as_ref().is_none_or(|anywhere| {
                    *is_anywhere.entry(id).or_insert_with(|| lines.iter().any(|other| anywhere.is_match(&other.flat)))
                })
        };
        let Some((id, pattern)) = matches.into_iter().find(holds) else { continue };
        let signature = &signatures.all[id];
        if signature.general && signature.role == Role::Cause && quoted.contains(&at) {
            continue;
        }
        if !signature.general && matches!(signature.quote, Quote::Box | Quote::Paragraph) {
            quoted.extend(quote::extent(lines, at, signature.quote));
        }
        let mut captures = pattern.captures(&line.flat).unwrap_or_default();
        for with in &signature.with {
            let mut rest = [line].into_iter().chain(following(lines, at).take(WITH).map(|(_, line)| line));
            let source = rest.find(|line| with.is_match(&line.flat));
            captures.extend(source.and_then(|line| with.captures(&line.flat)).unwrap_or_default());
        }
        let mut hit = Hit { at, signature, role: signature.role, ranks: RankSet::default(), captures };
        let printed = hit.capture("rank").and_then(|ranks| ranks.trim_end_matches([',', '-']).parse().ok());
        hit.ranks = printed.or_else(|| line.speaker().map(RankSet::one)).unwrap_or_default();
        hits.push(hit);
    }
    hits
}

/// Two ranks' copies of a line differ in their numbers, and in one word at most, such as a host name.
fn are_alike(a: &Line, b: &Line) -> bool {
    let (a, b) = (a.flat.split(' '), b.flat.split(' '));
    a.clone().count() == b.clone().count() && a.zip(b).filter(|(a, b)| shape(a) != shape(b)).count() <= 1
}

/// The lowest wins: the site's own, the specific, the conditional, the harmless, a reason, fallout, and then the heaviest.
fn precedence(signature: &Signature) -> impl Ord + use<> {
    let Signature { is_sites_own, general, role, weight, .. } = *signature;
    let kind = match role {
        Role::Harmless | Role::Warning => 0,
        Role::Cause if weight >= weight::MESSAGE && !general => 1,
        Role::Fallout => 2,
        Role::Cause => 3,
    };
    (!is_sites_own, general, !signature.has_condition(), kind, Reverse(weight))
}
