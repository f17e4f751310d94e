//! The site's `[[env]]` rules.

use std::collections::BTreeMap;

use semver::{Version, VersionReq};
use serde::{Deserialize, Serialize};

use crate::Environment;
use crate::program::{MpiStack, unversioned};

/// Within a rule the operations apply in the order of the fields.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Rule {
    pub when: Condition,
    pub unset: Names,
    pub set: BTreeMap<String, Value>,
    pub default: BTreeMap<String, Value>,
    pub prepend: BTreeMap<String, Value>,
    pub append: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub family: Option<Names>,
    pub version: Option<VersionReq>,
    pub pmi: Option<Names>,
    pub partition: Option<Names>,
}

/// One name or a list of them.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a name or a list of names")]
pub enum Names {
    One(String),
    Many(Vec<String>),
}

impl Default for Names {
    fn default() -> Names {
        Names::Many(Vec::new())
    }
}

impl Names {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Names::One(name) => std::slice::from_ref(name),
            Names::Many(names) => names,
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.as_slice().iter().any(|listed| listed == name)
    }
}

/// Admins write `OMP_NUM_THREADS = 1` as readily as `"1"`.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a string or a whole number")]
pub enum Value {
    Text(String),
    Number(i64),
}

impl Value {
    fn text(&self) -> String {
        match self {
            Value::Text(text) => text.clone(),
            Value::Number(number) => number.to_string(),
        }
    }
}

/// What the conditions are matched against. A condition on something unknown does not hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Situation<'a> {
    pub mpi: Option<&'a MpiStack>,
    pub pmi: Option<&'a str>,
    pub partition: Option<&'a str>,
}

/// One change to a task's environment, as the record keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    /// Which `[[env]]` rule made it, counted from 1. `None` for a repair under `fix`.
    pub rule: Option<usize>,
    pub operation: Operation,
    pub variable: String,
    /// What the rule gave, without what the user already had in the variable.
    pub value: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Unset,
    Set,
    Default,
    Prepend,
    Append,
}

/// Applies the rules that hold, in order.
pub fn apply(rules: &[Rule], situation: Situation, environment: &mut Environment) -> Vec<Change> {
    let holding = rules.iter().zip(1..).filter(|(rule, _)| rule.when.holds(situation));
    holding.flat_map(|(rule, number)| rule.changes(number)).filter(|change| change.apply(environment)).collect()
}

impl Rule {
    pub fn changes(&self, number: usize) -> impl Iterator<Item = Change> + '_ {
        let change = move |operation, variable: &String, value| Change {
            rule: Some(number),
            operation,
            variable: variable.clone(),
            value,
        };
        let tables = [
            (Operation::Set, &self.set),
            (Operation::Default, &self.default),
            (Operation::Prepend, &self.prepend),
            (Operation::Append, &self.append),
        ];
        let assignments = tables.into_iter().flat_map(move |(operation, table)| {
            table.iter().map(move |(variable, value)| change(operation, variable, Some(value.text())))
        });
        self.unset.as_slice().iter().map(move |variable| change(Operation::Unset, variable, None)).chain(assignments)
    }
}

impl Change {
    /// Whether it had anything to do.
    pub fn apply(&self, environment: &mut Environment) -> bool {
        let Some(value) = &self.value else { return environment.remove(&self.variable).is_some() };
        // A nested launch inherits what the outer one was given, and must not get it twice.
        let new = match (self.operation, environment.get(&self.variable)) {
            (Operation::Default, Some(_)) => return false,
            (Operation::Prepend, Some(old)) if format!("{old}:").starts_with(&format!("{value}:")) => old.clone(),
            (Operation::Append, Some(old)) if format!(":{old}").ends_with(&format!(":{value}")) => old.clone(),
            (Operation::Prepend, Some(old)) if !old.is_empty() => format!("{value}:{old}"),
            (Operation::Append, Some(old)) if !old.is_empty() => format!("{old}:{value}"),
            _ => value.clone(),
        };
        environment.insert(self.variable.clone(), new);
        true
    }
}

impl Condition {
    fn holds(&self, situation: Situation) -> bool {
        let allows = |names: &Option<Names>, name: Option<&str>| {
            names.as_ref().is_none_or(|names| name.is_some_and(|name| names.contains(name)))
        };
        let version = situation.mpi.and_then(|mpi| mpi.version.as_deref()).and_then(leading_version);

        allows(&self.family, situation.mpi.map(|mpi| mpi.family.as_str()))
            && self.version.as_ref().is_none_or(|wanted| version.is_some_and(|version| wanted.matches(&version)))
            && (allows(&self.pmi, situation.pmi) || allows(&self.pmi, situation.pmi.map(unversioned)))
            && allows(&self.partition, situation.partition)
    }
}

/// MPI versions are not semver: `2021.19`, `4.1.5rc2` and `8.1.28.29` count by their first three numbers.
pub fn leading_version(text: &str) -> Option<Version> {
    let digits = text.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    let mut numbers = digits.split('.').map_while(|number| number.parse().ok());
    Some(Version::new(numbers.next()?, numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(rule: &str, situation: Situation) -> Environment {
        let mut environment = Environment::from([("P".into(), "/old".into()), ("GONE".into(), "1".into())]);
        apply(&[toml::from_str(rule).unwrap()], situation, &mut environment);
        environment
    }

    #[test]
    fn every_operation() {
        let rule = "unset = 'GONE'\nset = {A = 1}\ndefault = {A = 'no', B = 'b'}\nprepend = {P = '/a', Q = '/q'}\nappend = {P = '/z'}";
        let expected = [("A", "1"), ("B", "b"), ("P", "/a:/old:/z"), ("Q", "/q")];
        assert_eq!(after(rule, Situation::default()), expected.map(|(k, v)| (k.into(), v.into())).into());
    }

    #[test]
    fn every_condition() {
        let mpi = MpiStack { family: "openmpi".into(), version: Some("4.1.5rc2".into()), ..MpiStack::default() };
        let known = Situation { mpi: Some(&mpi), pmi: Some("pmix_v4"), partition: Some("main") };
        for (when, holds) in [
            ("family = 'openmpi'", true),
            ("family = ['mpich', 'intelmpi']", false),
            ("version = '>=4.1, <5'", true),
            ("version = '>=5'", false),
            ("pmi = 'pmix'", true),
            ("pmi = 'pmix_v3'", false),
            ("partition = 'main', pmi = 'pmi2'", false),
        ] {
            let rule = format!("when = {{ {when} }}\nset = {{ A = 1 }}");
            assert_eq!(after(&rule, known).contains_key("A"), holds, "{when}");
            assert!(!after(&rule, Situation::default()).contains_key("A"), "{when}");
        }
    }
}
