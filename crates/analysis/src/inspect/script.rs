//! The script or module that a Python command line runs.

use mpi_check_model::text::file_name;

/// Modules that only run the script or module which follows them.
const RUNNERS: [&str; 4] = ["mpi4py", "mpi4py.run", "mpi4py.futures", "cProfile"];

pub fn is_python(program: &str) -> bool {
    let version = ["python", "pypy"].iter().find_map(|name| file_name(program).strip_prefix(name));
    version.is_some_and(|it| it.is_empty() || it.starts_with(|first: char| first.is_ascii_digit() || first == '-'))
}

/// `None` for another program, and for code that is given with `-c` or on the input.
pub fn python_script(command: &[String]) -> Option<String> {
    let (program, arguments) = command.split_first()?;
    if !is_python(program) {
        return None;
    }
    let (mut words, mut runner) = (arguments.iter().map(String::as_str), None);
    while let Some(word) = words.next() {
        let Some(letters) = word.strip_prefix('-') else { return Some(word.to_owned()) };
        if letters.is_empty() {
            break;
        }
        if letters.starts_with('-') || letters == "rc" {
            if ["--check-hash-based-pycs", "-rc", "--rc"].contains(&word) {
                words.next();
            }
            continue;
        }
        // The first letter that takes a value ends a group of options.
        let Some(at) = letters.find(|letter| "cmWX".contains(letter) || (runner.is_some() && "os".contains(letter)))
        else {
            continue;
        };
        let value = Some(&letters[at + 1..]).filter(|rest| !rest.is_empty()).or_else(|| words.next())?;
        match &letters[at..=at] {
            "c" => break,
            "m" if RUNNERS.contains(&value) => runner = Some(value),
            "m" => return Some(value.to_owned()),
            _ => {}
        }
    }
    runner.map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_is_found_behind_options_and_runners() {
        for (line, script) in [
            ("/usr/bin/python3.11 halo.py in.py", Some("halo.py")),
            ("python -u -W ignore -Xdev -- bin/train -m x", Some("bin/train")),
            ("python3 -um pkg.train a.py", Some("pkg.train")),
            ("python3 -m mpi4py -rc threads=False halo.py", Some("halo.py")),
            ("python3 -m mpi4py -m cProfile -o out halo.py", Some("halo.py")),
            ("python3 -mmpi4py.futures -m pkg", Some("pkg")),
            ("python3 -c print(1) a.py", None),
            ("python3 - a.py", None),
            ("python3", None),
            ("pythonic a.py", None),
            ("lmp -in a.py", None),
        ] {
            let command: Vec<String> = line.split(' ').map(Into::into).collect();
            assert_eq!(python_script(&command).as_deref(), script, "{line}");
        }
    }
}
