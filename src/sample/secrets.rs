//! Hides the arguments of a command that look like secrets.

const MASK: &str = "***";
const LONGEST_COMMAND: usize = 2048;
/// The last word of a name that announces a secret, as in `--api-key` or `HF_TOKEN`.
const SECRET_ENDINGS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "pass",
    "pwd",
    "secret",
    "token",
    "key",
    "credential",
    "credentials",
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "signature",
    "sig",
];
/// How the tokens of well-known services begin.
const TOKEN_PREFIXES: &[&str] =
    &["sk-", "sk_", "hf_", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xox", "AKIA", "ASIA", "AIza", "eyJ"];

pub fn masked_command(arguments: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let (mut shown, mut length, mut hide_next) = (Vec::new(), 0, false);
    for argument in arguments {
        let argument = argument.as_ref();
        if std::mem::take(&mut hide_next) && !argument.starts_with("--") {
            shown.push(MASK.to_owned());
            continue;
        }
        // An argument may itself be a command line or a header.
        let mut quote = None;
        for word in argument.split_whitespace().take_while(|word| (length += word.len(), length < LONGEST_COMMAND).1) {
            let (hidden, in_quotes) = (hide_next && !word.starts_with("--"), quote.is_some());
            let text = if hidden || in_quotes { MASK.to_owned() } else { mask_word(word) };
            if text != word {
                let opened = || ['"', '\''].into_iter().find(|&mark| word.matches(mark).count() % 2 == 1);
                quote = quote.map_or_else(opened, |mark| (!word.contains(mark)).then_some(mark));
            }
            let bare = word.trim_matches(['"', '\'']);
            let is_scheme = ["bearer", "basic"].iter().any(|scheme| bare.eq_ignore_ascii_case(scheme));
            let is_label = (bare.starts_with('-') || bare.ends_with(':')) && !bare.contains('=');
            hide_next = (hidden && is_scheme) || (is_label && names_secret(bare));
            shown.extend((!in_quotes).then_some(text));
        }
        // `--password=two words` as one argument hides all of its value.
        if let Some((name, _)) = argument
            .split_once('=')
            .filter(|(name, _)| name.starts_with('-') && !name.contains(' ') && names_secret(name))
        {
            let masked = format!("{name}={MASK}");
            shown.truncate(shown.iter().rposition(|word| *word == masked).map_or(shown.len(), |at| at + 1));
        }
    }
    shown.join(" ")
}

fn names_secret(name: &str) -> bool {
    let name = name.trim_end_matches(|c: char| !c.is_alphanumeric()).to_lowercase();
    let last_word = name.rsplit(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    let is_joined = |ending: &&str| (ending.len() > 4 || *ending == "key") && last_word.ends_with(ending);
    SECRET_ENDINGS.contains(&last_word) || SECRET_ENDINGS.iter().any(is_joined)
}

fn mask_word(word: &str) -> String {
    if let Some((scheme, rest)) = word.split_once("://")
        && let Some((login, place)) = rest.rsplit_once('@')
    {
        let user = login.split_once(':').map_or(String::new(), |(user, _)| format!("{user}:"));
        return format!("{}://{user}{MASK}@{}", mask_word(scheme), mask_word(place));
    }
    let mut names = word.match_indices(['=', ':']).map(|(at, _)| at).filter(|&at| at + 1 < word.len());
    if let Some(at) = names.find(|&at| names_secret(&word[..at])) {
        return format!("{}{MASK}", &word[..=at]);
    }
    let value = word.rsplit('=').next().unwrap_or(word);
    let bare = value.trim_matches(['"', '\'']);
    let is_token =
        bare.len() >= 20 && !bare.ends_with(".py") && TOKEN_PREFIXES.iter().any(|prefix| bare.starts_with(prefix));
    if is_token { format!("{}{MASK}", &word[..word.len() - value.len()]) } else { word.to_owned() }
}
