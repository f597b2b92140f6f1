//! Hides the arguments of a command that look like secrets. It errs towards hiding.

const MASK: &str = "***";
const LONGEST_COMMAND: usize = 2048;
/// Words of a name that announces a secret, as in `--api-key` or `SECRET_KEY_BASE`.
const SECRET_WORDS: &[&str] =
    &["pwd", "auth", "sig", "signature", "bearer", "cookie", "keys", "credential", "credentials"];
/// These count at the end of a longer word too, as in `PGPASS` and `apiKey`.
const SECRET_ENDINGS: &[&str] =
    &["pass", "password", "passwd", "passphrase", "secret", "token", "key", "authorization"];
/// How the tokens of well-known services begin.
const TOKEN_PREFIXES: &[&str] =
    &["sk-", "sk_", "hf_", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xox", "AKIA", "ASIA", "AIza", "eyJ"];
/// Programs whose `-p` is a password.
const TAKE_P: &[&str] = &["mysql", "mariadb", "sshpass"];

/// An argument may itself be a command line or a header. Where its secret ends cannot be told, so
/// all the rest of it is hidden.
pub fn masked_command(arguments: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let (mut shown, mut length) = (Vec::new(), 0);
    let (mut previous, mut takes_p) = (String::new(), false);
    for argument in arguments {
        for word in argument.as_ref().split_whitespace() {
            length += word.len() + 1;
            let is_value = !word.starts_with("--") && (announces_secret(&previous) || (takes_p && previous == "-p"));
            let is_login = matches!(previous.as_str(), "-u" | "--user") && word.contains(':');
            let masked = match word {
                _ if is_value || is_login => Some(MASK.to_owned()),
                _ if takes_p && word.len() > 2 && word.starts_with("-p") => Some(format!("-p{MASK}")),
                _ => masked_word(word),
            };
            takes_p |=
                TAKE_P.iter().any(|program| word.rsplit('/').next().is_some_and(|name| name.starts_with(program)));
            previous = if masked.is_some() { String::new() } else { word.to_owned() };
            let is_hidden = masked.is_some();
            shown.extend(Some(masked.unwrap_or_else(|| word.to_owned())).filter(|_| length < LONGEST_COMMAND));
            if is_hidden {
                break;
            }
        }
    }
    shown.join(" ")
}

fn names_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    let mut words = name.split(|c: char| !c.is_alphabetic());
    words.any(|word| SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending)))
}

/// Whether the word after this one is a secret: after a flag, a header's name or a variable's.
fn announces_secret(word: &str) -> bool {
    let name = word.trim_matches(['"', '\'', '{', ':', '=']);
    name.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_') && names_secret(name)
}

fn masked_word(word: &str) -> Option<String> {
    // Only the last part of a path is a name.
    let names = |&at: &usize| {
        at + 1 < word.len() && names_secret(word[..at].rsplit(['/', '=', ':']).next().unwrap_or_default())
    };
    let assigned = word.match_indices(['=', ':']).map(|(at, _)| at).find(names).map(|at| (at + 1, word.len()));
    let login = word.rfind('@').and_then(|end| {
        let (start, has_scheme) = word[..end].find("://").map_or((0, false), |scheme| (scheme + 3, true));
        word[start..end]
            .find(':')
            .map(|colon| start + colon + 1)
            .or(has_scheme.then_some(start))
            .map(|start| (start, end))
    });
    let parts = word.split(|c: char| !(c.is_alphanumeric() || "-_.".contains(c)));
    let mut tokens = parts.filter(|part| {
        part.len() >= 20 && !part.ends_with(".py") && TOKEN_PREFIXES.iter().any(|prefix| part.starts_with(prefix))
    });
    let token = tokens.next().and_then(|token| word.find(token)).map(|start| (start, word.len()));
    let (start, end) = [assigned, login, token].into_iter().flatten().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
    Some(format!("{}{MASK}{}", &word[..start], &word[end..]))
}
