//! The configuration file of `srun --multi-prog`, read as slurmstepd reads it.

use std::collections::BTreeSet;

const MAX_TASKS: u32 = 1 << 20;

/// The command of a rank. `extra` are the words that follow the file's name on the line of `srun`.
pub fn command_of(text: &str, rank: u32, extra: &[String]) -> Option<Vec<String>> {
    entries(text).find_map(|(ranks, command)| {
        let offset = offset_in(&ranks, rank)?;
        Some([split(&command, rank, offset), extra.to_vec()].concat())
    })
}

/// The command of the first rank that each line gets in a step of `tasks` tasks.
pub fn commands(text: &str, tasks: u32, extra: &[String]) -> impl Iterator<Item = Vec<String>> {
    let mut free: BTreeSet<u32> = (0..tasks.min(MAX_TASKS)).collect();
    entries(text).filter_map(move |(ranks, command)| {
        let own: Vec<u32> =
            ranges(&ranks).flat_map(|(low, high)| free.range(low..=high).copied().collect::<Vec<_>>()).collect();
        own.iter().for_each(|rank| _ = free.remove(rank));
        let rank = *own.first()?;
        Some([split(&command, rank, offset_in(&ranks, rank)?), extra.to_vec()].concat())
    })
}

/// The number of tasks that the file names.
pub fn least_tasks(text: &str) -> u32 {
    let last = |(ranks, _): (String, String)| ranges(&ranks).map(|(_, high)| high).max().filter(|_| ranks != "*");
    entries(text).filter_map(last).max().map_or(1, |last| last.saturating_add(1))
}

fn entries(text: &str) -> impl Iterator<Item = (String, String)> {
    let lines: Vec<String> = text.replace("\\\n", "").lines().map(|line| line.trim().to_owned()).collect();
    lines.into_iter().filter(|line| !line.starts_with('#')).filter_map(|line| {
        let (ranks, command) = line.split_once(char::is_whitespace)?;
        Some((ranks.to_owned(), command.to_owned()))
    })
}

fn ranges(list: &str) -> impl Iterator<Item = (u32, u32)> {
    list.split(',').filter_map(|range| match range.split_once('-') {
        None if range == "*" => Some((0, u32::MAX)),
        None => range.parse().ok().map(|rank| (rank, rank)),
        Some((low, high)) => Some((low.parse().ok()?, high.parse().ok()?)).filter(|(low, high)| low <= high),
    })
}

/// How many ranks of the list come before `rank`.
fn offset_in(list: &str, rank: u32) -> Option<u32> {
    let mut before = 0u32;
    for (low, high) in ranges(list) {
        if (low..=high).contains(&rank) {
            return before.checked_add(rank - low);
        }
        before = before.checked_add(high - low)?.checked_add(1)?;
    }
    None
}

/// Only single quotes and backslashes quote here.
fn split(command: &str, rank: u32, offset: u32) -> Vec<String> {
    let mut words = Vec::new();
    let mut characters = command.chars().peekable();
    while characters.peek().is_some() {
        if characters.next_if(|c| c.is_whitespace()).is_some() {
            continue;
        }
        let mut word = String::new();
        while let Some(character) = characters.next_if(|c| !c.is_whitespace()) {
            match character {
                '\\' => word.extend(characters.next()),
                '\'' => word.extend(characters.by_ref().take_while(|&c| c != '\'')),
                '%' => match characters.next() {
                    Some('t') => word += &rank.to_string(),
                    Some('o') => word += &offset.to_string(),
                    _ => {}
                },
                _ => word.push(character),
            }
        }
        words.push(word);
    }
    words
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FILE: &str = "# a comment\r\n\n0 master 'a %t' b\\ c\r\n 4-5,2\tworker.%t \\\n %o\n0 never\n* rest\n";

    #[test]
    fn each_rank_gets_its_line() {
        let command = |rank| command_of(FILE, rank, &["x".into()]).unwrap();
        assert_eq!(command(0), ["master", "a %t", "b c", "x"]);
        assert_eq!(command(2), ["worker.2", "2", "x"]);
        assert_eq!(command(3), ["rest", "x"]);
        assert_eq!(command_of("0 a", 1, &[]), None);
    }

    #[test]
    fn lines_that_no_rank_reaches_are_left_out() {
        let programs =
            |tasks| commands(FILE, tasks, &[]).map(|command| command[0].clone()).collect::<Vec<_>>().join(" ");
        assert_eq!([6, 2].map(programs), ["master worker.4 rest", "master rest"]);
        assert_eq!(least_tasks(FILE), 6);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_command_is_that_of_some_rank(text in "([-0-3,*#]{1,4}|4294967295| |\n|[aé%'\\\\t]){0,20}") {
            for command in commands(&text, 40, &[]) {
                prop_assert!((0..40).any(|rank| command_of(&text, rank, &[]).as_ref() == Some(&command)));
            }
        }
    }
}
