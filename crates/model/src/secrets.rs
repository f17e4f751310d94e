//! Masks what looks like a secret: a value that its name gives away, a password in a URL, a well-known kind of token.
//!
//! Every launch that writes a record comes through here, so this is one pass over the text and no regex.

use std::borrow::Cow;
use std::ops::Range;

pub const MASK: &str = "[masked]";

/// How the tokens of GitHub, GitLab, Hugging Face, OpenAI, Slack, AWS, Google and others start, and JSON web tokens.
const TOKEN_STARTS: [&str; 18] = [
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "hf_",
    "sk-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "ASIA",
    "AIza",
    "ya29.",
    "pypi-",
    "nvapi-",
    "wandb_v1_",
    "eyJ",
];
const SHORTEST_TOKEN: usize = 20;
const SECRET_ENDS: [&str; 8] =
    ["password", "passwd", "passphrase", "secret", "token", "apikey", "authorization", "jwt"];
const SECRET_KEYS: [&str; 9] =
    ["api", "access", "secret", "private", "auth", "account", "license", "licence", "encryption"];
const LIKELY_ENDS: [&str; 8] = ["pass", "pw", "pwd", "auth", "cred", "creds", "credential", "credentials"];
const HINTS: [&str; 7] = ["key", "keys", "cookie", "signature", "bearer", "basic", "login"];
/// These make a name that of a switch, or of a language model's token.
const HARMLESS: [&str; 14] =
    ["no", "use", "ask", "per", "max", "next", "last", "eos", "bos", "pad", "unk", "sep", "cls", "mask"];
/// They take `name:password`, as curl's do.
const USER_OPTIONS: [&str; 3] = ["-u", "--user", "--proxy-user"];
/// After these come a name and its value as two words, as in Hydra's `-genv HF_TOKEN X`.
const DEFINING: [&str; 4] = ["-env", "-genv", "-mca", "setenv"];
const QUOTES: [char; 2] = ['"', '\''];

/// What a name says of its value.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Secrecy {
    /// `key`, `TOKEN_FILE`: only a value that looks random is a secret.
    Possible,
    /// `--pass`, `SERVICE_KEY`: it is, unless it is a number or a path.
    Likely,
    Certain,
}

impl Secrecy {
    fn of(name: &str) -> Option<Secrecy> {
        let mut lower = String::with_capacity(name.len() + 4);
        for (at, letter) in name.char_indices() {
            let starts_word = letter.is_ascii_uppercase() && name[..at].ends_with(|c: char| c.is_ascii_lowercase());
            lower.extend(starts_word.then_some('_').into_iter().chain([letter.to_ascii_lowercase()]));
        }
        let words = || lower.rsplit(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty());
        let is_secret = |word: &str| SECRET_ENDS.iter().any(|end| word.ends_with(end));
        let (last, before) = (words().next()?, words().nth(1));
        let secrecy = match last {
            _ if is_secret(last) => Secrecy::Certain,
            "key" if before.is_some_and(|word| SECRET_KEYS.contains(&word)) => Secrecy::Certain,
            "key" if before.is_some() && name.ends_with("KEY") => Secrecy::Likely,
            _ if LIKELY_ENDS.contains(&last) => Secrecy::Likely,
            _ if words().any(|word| is_secret(word) || HINTS.contains(&word)) => Secrecy::Possible,
            _ => return None,
        };
        Some(if before.is_some_and(|word| HARMLESS.contains(&word)) { Secrecy::Possible } else { secrecy })
    }

    fn covers(self, value: &str) -> bool {
        let says_nothing =
            ["", "true", "false", "yes", "no", "none", "null"].iter().any(|word| value.eq_ignore_ascii_case(word));
        let is_path = value.starts_with(['/', '~']) || value.starts_with("./");
        !says_nothing
            && !value.starts_with(MASK.trim_end_matches(']'))
            && match self {
                Secrecy::Certain => true,
                Secrecy::Likely => !is_path && value.parse::<f64>().is_err(),
                Secrecy::Possible => !is_path && looks_random(value),
            }
    }
}

/// A UUID, or a long run of hexadecimal or Base64 that is no address.
fn looks_random(value: &str) -> bool {
    let is_uuid = value.len() == 36 && value.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let is_mixed = |run: &str| {
        let capitals = run.chars().filter(char::is_ascii_uppercase).count();
        run.contains(char::is_alphabetic) && (run.contains(char::is_numeric) || capitals > run.len() / 4)
    };
    let mut runs = value.split(|c: char| !c.is_ascii_alphanumeric() && c != '+');
    is_uuid || runs.any(|run| run.len() >= 16 && !run.starts_with("0x") && is_mixed(run))
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

/// At most so many bytes, in whole characters.
fn head(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

fn length_while(text: &str, holds: impl Fn(char) -> bool) -> usize {
    text.find(|c| !holds(c)).unwrap_or(text.len())
}

pub fn mask(text: &str) -> Cow<'_, str> {
    let (mut masked, mut done, mut at) = (String::new(), 0, 0);
    while let Some(gap) = text[at..].find(is_in_name) {
        let name = at + gap..at + gap + length_while(&text[at + gap..], is_in_name);
        at = name.end;
        if let Some(secret) = secret_at(text, name) {
            masked.extend([&text[done..secret.start], MASK]);
            (done, at) = (secret.end, secret.end);
        }
    }
    if done == 0 { text.into() } else { (masked + &text[done..]).into() }
}

pub fn mask_in_place(text: &mut String) {
    if let Cow::Owned(masked) = mask(text) {
        *text = masked;
    }
}

/// The value of a variable or option.
pub fn mask_value(name: &str, value: &mut String) {
    match Secrecy::of(name) {
        Some(secrecy) if secrecy.covers(value) => *value = MASK.into(),
        _ => mask_in_place(value),
    }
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
            Some(value) if Secrecy::of(name).is_some_and(|secrecy| secrecy.covers(value)) => {
                *word = format!("{name}={MASK}")
            }
            _ if word.starts_with('-') => mask_in_place(word),
            _ => mask_value(&option, word),
        }
        option = next_option;
    }
}

/// The secret that this name is, or introduces.
fn secret_at(text: &str, name: Range<usize>) -> Option<Range<usize>> {
    let (before, word, after) = (&text[..name.start], &text[name.clone()], &text[name.end..]);
    let rest = |start: &&str| word.strip_prefix(start);
    if word.len() >= SHORTEST_TOKEN && TOKEN_STARTS.iter().filter_map(rest).any(is_token_body) {
        return Some(name.start..name.start + word.trim_end_matches('.').len());
    }
    if let Some(key) = text[name.start..].strip_prefix("KEY-----").filter(|_| before.ends_with(" PRIVATE ")) {
        let is_start = before.rsplit("-----").next().is_some_and(|label| label.starts_with("BEGIN"));
        return is_start.then(|| shifted(0..key.find("-----END").unwrap_or(key.len()), text.len() - key.len()));
    }
    let within = if let Some(address) = after.strip_prefix("://") {
        shifted(password_in_url(address)?, "://".len())
    } else if USER_OPTIONS.contains(&word) {
        let value = value_in(head(after, 256), after.starts_with([' ', '=']).then_some(1)?);
        let user = length_while(&after[value.clone()], is_in_name);
        let password = value.start + user + 1..value.end;
        (after[value][user..].starts_with(':') && Secrecy::Likely.covers(&after[password.clone()]))
            .then_some(password)?
    } else {
        named_value(before, word, after)?
    };
    Some(shifted(within, name.end))
}

fn shifted(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

/// Not `hf_hub_download_with_retries`, nor `sk-learn-experiment-2024`.
fn is_token_body(body: &str) -> bool {
    let has = |kind: fn(&u8) -> bool| body.as_bytes().iter().any(kind);
    let longest = body.split(['_', '-', '.']).map(str::len).max().unwrap_or(0);
    longest >= 10 && (has(u8::is_ascii_uppercase) || longest >= 30 || looks_random(body))
}

/// In `user:password@host/path` or `token@host/path`.
fn password_in_url(address: &str) -> Option<Range<usize>> {
    let address = head(address, 1024).split(|c: char| c.is_whitespace() || c == '"').next()?.split("://").next()?;
    let (login, _) = address.split_once('@')?;
    let Some((user, _)) = login.split_once(':') else {
        return (!login.contains('/') && looks_random(login)).then_some(0..login.len());
    };
    // People leave `@` and `/` in passwords unescaped.
    let login = &address[..address.rfind('@')?];
    let password = &login[user.len() + 1..];
    let is_port = password.split_once(['/', ';', ',']).is_some_and(|(port, _)| port.parse::<u16>().is_ok());
    (!user.contains(['/', '[']) && !is_port && Secrecy::Certain.covers(password)).then_some(user.len() + 1..login.len())
}

/// In `name=value`, `--name value`, `name: value`, and the same in JSON and in Python's lists.
fn named_value(before: &str, name: &str, after: &str) -> Option<Range<usize>> {
    let is_defined = before.strip_suffix(' ').is_some_and(|before| DEFINING.iter().any(|word| before.ends_with(word)));
    let is_option = name.starts_with('-') || is_defined;
    let unquoted = after.strip_prefix(QUOTES).unwrap_or(after);
    let at_sign = unquoted.trim_start_matches(' ');
    let sign = at_sign.chars().next().filter(|&sign| matches!(sign, '=' | ':') || (sign == ',' && is_option));
    let mut rest = &at_sign[sign.map_or(0, char::len_utf8)..];
    // `TOKEN= ./app` gives no value.
    if sign != Some('=') || unquoted.starts_with(' ') {
        rest = rest.trim_start_matches([' ', '\t']);
    }
    if rest.starts_with(['=', ':']) || (sign.is_none() && at_sign.len() == unquoted.len()) {
        return None;
    }
    // Most words end here, before their name is looked at: prose holds a secret only if that is long.
    let is_prose = sign.is_none() && !is_option;
    if is_prose && rest.bytes().take(16).take_while(|byte| !byte.is_ascii_whitespace()).count() < 16 {
        return None;
    }
    let in_query = before.ends_with(['?', '&']) && sign == Some('=');
    let is_signed = ["sig", "key", "code"].contains(&name) || name.ends_with("ignature");
    let named = if in_query && is_signed { Secrecy::Certain } else { Secrecy::of(name)? };
    let scheme = ["Bearer ", "Basic ", "Token ", "token "].iter().find_map(|scheme| rest.strip_prefix(scheme));
    // Only the start decides, so that a line which is all names is not read to its end for each of them.
    let start = after.len() - scheme.unwrap_or(rest).len();
    let value = value_in(head(after, start + 128), start);
    let is_stated = match sign {
        // Not `Unexpected token: x`, `HF_TOKEN: unbound variable` or `/etc/passwd: denied`.
        Some(':') if unquoted.len() == after.len() && scheme.is_none() => {
            let is_last = after[value.end..].chars().find(|&c| c != ' ').is_none_or(|c| !c.is_alphabetic());
            let in_sentence = before.strip_suffix(' ').is_some_and(|before| before.ends_with(char::is_alphabetic));
            let is_syntax = name.eq_ignore_ascii_case("token") && in_sentence;
            named == Secrecy::Certain && is_last && !is_syntax && !before.ends_with('/')
        }
        None | Some(',') => is_option && !after[value.clone()].starts_with('-'),
        Some(_) => true,
    };
    (if is_stated { named } else { Secrecy::Possible }).covers(&after[value]).then(|| value_in(after, start))
}

/// The value that starts at `start`, without its quotes and the punctuation after it.
fn value_in(text: &str, start: usize) -> Range<usize> {
    let rest = &text[start..];
    if let Some(quote) = rest.chars().next().filter(|first| QUOTES.contains(first)) {
        return start + 1..start + 1 + length_while(&rest[1..], |c| c != quote && c != '\n');
    }
    let starts_next = |next: &str| next[length_while(next, is_in_name)..].starts_with('=');
    let ends = |&(at, c): &(usize, char)| c.is_whitespace() || (",;&".contains(c) && starts_next(&rest[at + 1..]));
    let word = &rest[..rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at)];
    start..start + word.trim_end_matches([',', ';', ')', ']', '}', '"', '\'']).len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_secret_goes_and_its_surroundings_stay() {
        for text in [
            "app --token=§ -n 2",
            "app --password § -v",
            "mpiexec -genv HF_TOKEN § -genv OMP_NUM_THREADS 2 app; setenv DB_PASSWORD §",
            "app -db-pass \"§\"",
            "srun --export=ALL,API_TOKEN=§,OMP_NUM_THREADS=2 app",
            "+ env HF_TOKEN=§ PGPASSWORD='§' WANDB_KEY=§ app",
            "cannot reach postgres://u:§@db:5432/x, redis://:§@cache",
            "GET https://a.example/f?sv=1&sig=§&se=2 and /g?X-Amz-Signature=§",
            r#"{"apiKey":"§","n":1} {'client_secret': '§'}"#,
            "Command '['app', '--token', '§']' returned 1",
            "Namespace(lr=0.1, hub_token='§', steps=3)",
            "db:\n  password: §\n  port: 1\naws_secret_access_key = §\n",
            "curl -u ann:§ -H 'Authorization: Bearer §' x",
            "Server=a;Pwd=§;Database=b",
            "-----BEGIN RSA PRIVATE KEY-----§-----END RSA PRIVATE KEY-----\nnext",
        ] {
            for secret in ["X", "hunter2", "p@s/s+w0rd=é"] {
                assert_eq!(mask(&text.replace('§', secret)), text.replace('§', MASK));
            }
        }
    }

    #[test]
    fn a_random_value_needs_only_a_hint() {
        let random = "aB3dE5gH7jK9mN1pQ3sT5vW7yZ9bC1dE3f";
        for text in ["key=§", "Invalid token: § given", "wandb login §", "https://§@git.example/a", "SECRET_KEY_BASE=§"]
        {
            assert_eq!(mask(&text.replace('§', random)), text.replace('§', MASK));
        }
        for start in TOKEN_STARTS {
            assert_eq!(mask(&format!("using {start}{random}.")), format!("using {MASK}."));
        }
    }

    #[test]
    fn what_a_diagnosis_needs_stays() {
        for text in [
            "SyntaxError: Unexpected token: x",
            "syntax error near unexpected token `('",
            "key=3 sig=11 rkey=0x1234 key=0x00007f1234567890",
            "cmd=put kvsname=kvs_4711_0_123456789_n1 key=P10000-businesscard value=description#n1$port#4000$",
            "cmd=get key=PMI_process_mapping",
            "libibverbs.so.1.14.44.0 build 5f3a9c0e7b1d4a6f8c2e0b9d7a5c3e1f",
            "job.sh: line 3: HF_TOKEN: unbound variable",
            "KeyError: 'API_TOKEN'",
            "cat: /etc/passwd: denied",
            "Permission denied (publickey,password).",
            "max_tokens=512 eos_token=</s> time_per_token=0.03 token=None PWD=/home/ann",
            "app --token-file /run/t --no-password input.dat --password --verbose",
            "PASS: test_halo\nfirst_pass=1",
            "tcp://10.0.0.1:4000/x@y ssh://git@host:22/a http://[::1]:80/a@b",
            "in hf_hub_download_with_retries, Token::parse(token == 3)",
            "python -u train.py; docker run -u 1000:1000",
        ] {
            assert_eq!(mask(text), text);
        }
    }

    #[test]
    fn a_word_of_a_command_goes_whole() {
        let line = "mpirun -env B_TOKEN '§' -x C_TOKEN env 'A_TOKEN=§' app --password '§' '--secret=§' -u 'ann:§' --key 3 --token -v in.dat";
        let mut words = shlex::split(&line.replace('§', "two words")).unwrap();
        mask_command(&mut words);
        assert_eq!(words, shlex::split(&line.replace('§', MASK)).unwrap());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2048, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_taken_and_keeps_its_lines(text in "(token|--pass|-u|a://|key|Bearer |[ =:,;&?@/'\"é1x\n]){0,16}") {
            prop_assert_eq!(mask(&text).matches('\n').count(), text.matches('\n').count());
        }
    }
}
