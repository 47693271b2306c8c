//! Recognises credentials that the configuration does not know, by the text around them.

use std::{borrow::Cow, ops::Range, sync::LazyLock};

use regex::{Captures, Regex};

/// What is shown in place of a secret.
pub const MASK: &str = "***";

/// A name says that its value is a credential if one of its words ends with one of these, as `PGPASSWORD` does.
const CREDENTIAL_ENDINGS: [&str; 15] = [
    "password",
    "passwd",
    "passphrase",
    "pass",
    "pwd",
    "secret",
    "token",
    "key",
    "credential",
    "signature",
    "密码",
    "密钥",
    "秘钥",
    "令牌",
    "口令",
];
/// These words have such an ending by chance.
const ORDINARY_WORDS: [&str; 9] =
    ["monkey", "donkey", "turkey", "hockey", "jockey", "hotkey", "bypass", "compass", "oldpwd"];
/// A name that ends with one of these is about a credential and does not hold it: `KeyError`, `TOKEN_URL`.
const ABOUT_A_CREDENTIAL: [&str; 16] = [
    "error",
    "exception",
    "file",
    "path",
    "dir",
    "url",
    "count",
    "type",
    "name",
    "at",
    "in",
    "expires",
    "expiry",
    "rate",
    "sh",
    "py",
];
/// After one of these, "key" and "token" mean something else: "duplicate key", `idempotency_key`.
const OTHER_MEANINGS: [&str; 13] = [
    "such",
    "xsec",
    "duplicate",
    "primary",
    "foreign",
    "unique",
    "missing",
    "unexpected",
    "idempotency",
    "object",
    "partition",
    "sort",
    "roundsman",
];
/// These words follow `name:` in an error message, as in "rotate-key: command not found".
const NOT_VALUES: [&str; 19] = [
    "the",
    "no",
    "yes",
    "not",
    "none",
    "null",
    "true",
    "false",
    "is",
    "line",
    "command",
    "permission",
    "cannot",
    "error",
    "failed",
    "invalid",
    "expired",
    "missing",
    "connection",
];

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the built-in patterns are valid")
}

/// Returns false when the text certainly holds no credential. Most text does not, and this is much quicker than `hide`.
pub fn may_hold_credential(text: &str) -> bool {
    static HINTS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            "(?i-u:pass|pwd|secret|token|key|credential|signature|authorization|bearer|cookie|curl|mysql|mariadb|redis-cli|hook)|@|密|钥|令",
        )
    });
    HINTS.is_match(text)
}

/// Splits a name such as `AWS_SECRET_KEY`, `x-api-key` or `apiKey` into words, in lower case and without digits.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for letter in name.chars() {
        if letter.is_uppercase() && previous.is_lowercase() {
            spaced.push(' ');
        }
        spaced.push(if letter.is_alphabetic() { letter.to_ascii_lowercase() } else { ' ' });
        previous = letter;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// Whether a name says password, secret, token or key. `previous` is the word before it in a sentence.
fn says_credential(previous: &str, name: &str) -> bool {
    let words = words(name);
    // `PWD` is the shell's working directory, and `pass` alone is a count of tests.
    if name == "PWD" || words == ["pass"] {
        return false;
    }
    if words.last().is_none_or(|last| ABOUT_A_CREDENTIAL.contains(&last.as_str())) {
        return false;
    }

    let previous = previous.to_ascii_lowercase();
    let mut word_before = previous.as_str();
    for word in &words {
        if is_credential_word(word_before, word) {
            return true;
        }
        word_before = word;
    }
    false
}

fn is_credential_word(word_before: &str, word: &str) -> bool {
    // `keys` is a plural, but `pass` is not.
    let singular = word.strip_suffix('s').filter(|stem| !stem.ends_with('s')).unwrap_or(word);
    let has_ending = CREDENTIAL_ENDINGS.iter().any(|ending| singular.ends_with(ending));
    let has_other_meaning = matches!(singular, "key" | "token") && OTHER_MEANINGS.contains(&word_before);
    has_ending && !has_other_meaning && !ORDINARY_WORDS.contains(&singular)
}

/// Whether a field of structured data holds a credential. `path` is its name, or a path such as `result.json.token`.
pub fn is_credential_field(path: &str) -> bool {
    let name = path.rsplit(['.', '[']).next().unwrap_or(path);
    let lower_case = name.to_ascii_lowercase();
    if lower_case.contains("authorization") || lower_case.contains("cookie") {
        return true;
    }
    // On its own, `key` is an item's or a run's id.
    words(name) != ["key"] && says_credential("", name)
}

/// Whether the name of a variable, a file or a key in the configuration says that its value is a secret.
///
/// The user chose that name for this one value, so a short form counts that would be too weak a sign in other text.
pub fn names_a_secret(name: &str) -> bool {
    const SHORT_FORMS: [&str; 8] = ["pw", "pass", "tok", "pat", "pin", "auth", "cred", "cookie"];

    says_credential("", name) || words(name).last().is_some_and(|last| SHORT_FORMS.contains(&last.as_str()))
}

/// Whether the next word of a command line is a credential, as it is after `--password`.
pub fn is_credential_option(word: &str) -> bool {
    word.starts_with("--") && !word.contains('=') && word != "--key" && says_credential("", word)
}

/// Finds credentials that stand in a fixed form. In each pattern, the only group is the credential.
fn in_fixed_forms(text: &str) -> impl Iterator<Item = Range<usize>> {
    static FORMS: LazyLock<[Regex; 13]> = LazyLock::new(|| {
        [
            // A URL's password. It may hold `/` and `@`, but digits and a slash are a port and a path.
            r#":\\?/\\?/[^ \t\r\n:/\["']*:([^0-9 \t\r\n"'][^ \t\r\n"']*|[0-9]+(?:[^0-9/?#\\ \t\r\n"'][^ \t\r\n"']*)?)@"#,
            // A token in place of a URL's user.
            r"://([A-Za-z0-9_-]{20,})@",
            // The token of a Feishu or Slack webhook.
            r"(?:/bot/v2/hook|hooks\.slack\.com/services)/([A-Za-z0-9/-]+)",
            // The password in a Go MySQL address: `user:password@tcp(host)`.
            r#"(?-u:\w):([^ \t\r\n"']+)@(?:tcp|unix)\("#,
            // HTTP headers, in logs and as JSON or Python shows them.
            r#"(?i-u:authorization)(?:\\?["']?[ \t]*(?::|=>?)|["'],)[ \t]*\[?(?:b?\\?["'])?(?:[A-Za-z][A-Za-z0-9-]{2,15} +)?([^ \t\r\n"'\\,\]]+)"#,
            r"(?i-u:authorization: *digest) +([^\r\n]+)",
            r"(?i-u:bearer) +([A-Za-z0-9._~+/-]{16,}=*)",
            r#"(?i-u:cookie)["']?: *["']?([^ \r\n"'=]+=[^\r\n"']*)"#,
            // Passwords in command lines and SQL statements.
            r#"(?:sshpass["', ]+-p|redis-cli[^\r\n]*?[ "']-a)["', ]*([^ \t\r\n"']+)"#,
            r"(?-u:PASSWORD|IDENTIFIED BY) +'([^'\r\n]+)",
            r#"curl[^\r\n]*?[ "'](?:-u|--user)["', =]*[^ \r\n:]*:([^ \t\r\n"']+)"#,
            r#"(?:mysql|mariadb)[^\r\n]*? ["']?-p["']?([^ \t\r\n"']+)"#,
            // The body of a PEM private key.
            r"PRIVATE KEY-----((?s:.)+?)(?:-----END|$)",
        ]
        .map(pattern)
    });
    FORMS.iter().flat_map(move |form| form.captures_iter(text)).filter_map(|found| Some(found.get(1)?.range()))
}

/// Returns the range of the value that begins at `start`, without its quotes.
fn value_at(text: &str, start: usize) -> Range<usize> {
    // A value without quotes ends at white space, a closing quote or tag, Chinese punctuation, or the next pair
    // of a query or a connection string.
    static END: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"[ \t\r\n\x1b，。；、）]|</|\\?["'](?:[^A-Za-z0-9]|$)|[&;,](?:[A-Z][a-z]+ )?[A-Za-z_][A-Za-z0-9_.-]*="#,
        )
    });

    // Skip the `b` of Python's bytes, and the `[` of a list of one.
    let has_prefix = ["b'", "b\"", "['", "[\""].iter().any(|opening| text[start..].starts_with(opening));
    let start = if has_prefix { start + 1 } else { start };
    let rest = &text[start..];

    if let Some(quote) = ["\\\"", "\"", "'"].into_iter().find(|quote| rest.starts_with(quote)) {
        let start = start + quote.len();
        return start..start + quoted_length(&text[start..], quote);
    }

    let length = END.find(rest).map_or(rest.len(), |end| end.start());
    let value = rest[..length].trim_end_matches([',', ';', ')', ']', '}']);
    start..start + value.len()
}

/// Returns the number of bytes before the first `quote` that is not escaped, or before the end of the line.
fn quoted_length(text: &str, quote: &str) -> usize {
    let line = text.lines().next().unwrap_or("");
    for (position, _) in line.match_indices(quote) {
        if !line[..position].ends_with('\\') {
            return position;
        }
    }
    line.len()
}

/// Finds the values in `name=value`, `name: value`, `<name>value</name>` and `--name value`, where the name says
/// that they are credentials.
fn after_names(text: &str) -> impl Iterator<Item = Range<usize>> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        // Logs in colour have escape codes around the name and the value.
        let gap = r"(?:[ \t]|\x1b\[[0-9;]*m)*";
        let option = r#"(?<option>--[A-Za-z0-9_-]+)(?: +|["'], *)"#;
        let name = r#"(?<name>[A-Za-z0-9_.-]+|密码|密钥|秘钥|令牌|口令)\\?["']?\]?"#;
        pattern(&format!("{option}|<(?<tag>[A-Za-z_-]+)>|{name}{gap}(?<separator>=>|:=|[=:：]){gap}"))
    });
    NAME.captures_iter(text).filter_map(|found| credential_after(text, &found))
}

/// Returns the range of the value that follows one match of a name, if that value is a credential.
fn credential_after(text: &str, found: &Captures<'_>) -> Option<Range<usize>> {
    let range = value_at(text, found.get(0)?.end());
    let value = &text[range.clone()];

    let is_credential = if let Some(option) = found.name("option") {
        is_credential_option(option.as_str()) && !value.starts_with('-')
    } else if let Some(tag) = found.name("tag") {
        text[range.end..].starts_with("</") && is_credential_field(tag.as_str())
    } else {
        let name = found.name("name")?;
        is_credential_pair(&text[..name.start()], name.as_str(), &found["separator"], value)
    };
    is_credential.then_some(range)
}

/// Whether `name`, `separator` and `value` assign a credential. `before` is all the text before the name.
fn is_credential_pair(before: &str, name: &str, separator: &str, value: &str) -> bool {
    // As in "cat: /etc/app/secret: No such file".
    let is_message =
        separator == ":" && (before.ends_with('/') || NOT_VALUES.contains(&value.to_ascii_lowercase().as_str()));
    // As in `max_tokens=4096`.
    let is_count = name.to_ascii_lowercase().ends_with("tokens") && value.parse::<u64>().is_ok();
    // As in `key == 1`.
    let is_operator = value.starts_with(['=', ':']);
    if is_message || is_count || is_operator {
        return false;
    }

    let previous_word = before.strip_suffix(' ').and_then(|before| before.rsplit(' ').next());
    says_credential(previous_word.unwrap_or(""), name)
}

/// Replaces each credential by `***`, and leaves the rest of the text as it is.
pub fn hide(text: &str) -> Cow<'_, str> {
    if !may_hold_credential(text) {
        return text.into();
    }
    let mut credentials: Vec<Range<usize>> = in_fixed_forms(text).chain(after_names(text)).collect();
    credentials.retain(|range| text[range.clone()].contains(char::is_alphanumeric));
    if credentials.is_empty() {
        return text.into();
    }
    credentials.sort_unstable_by_key(|range| range.start);

    let mut hidden = String::new();
    let mut copied_to = 0;
    for credential in credentials {
        // A credential that overlaps the previous one shares its mask.
        if credential.start >= copied_to {
            hidden += &text[copied_to..credential.start];
            hidden += MASK;
        }
        copied_to = copied_to.max(credential.end);
    }
    hidden += &text[copied_to..];
    hidden.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::check;

    #[test]
    fn hides_the_credential_and_keeps_the_rest_of_the_line() {
        // The credential stands between « and ».
        for line in [
            "cannot connect to postgres://app:«hunter2»@db/shop (timeout)",
            "redis://:«p@ss/w0rd»@cache:6379/0 and amqp://u:«1234»@mq",
            r#"{"dsn":"mysql://a:«b»@h","mail":"x@y.test"}"#,
            "dial app:«hunter2»@tcp(db:3306)/shop",
            "> Authorization: Bearer «eyJhbGci.eyJzdWIi.c2ln» was refused",
            "+ curl -H 'authorization: Basic «dXNlcjpwdw==»' https://h.test",
            r#"{"Authorization": "token «ghp_abc»", "Accept": "*/*"}"#,
            "Proxy-Authorization: «abc123»",
            "< Set-Cookie: «sid=abc; theme=dark»",
            "AWS_SECRET_ACCESS_KEY=«wJalr/XUtn+FEMI» AWS_REGION=eu-west-1",
            "export PGPASSWORD='«two words»'; psql",
            "DB_PASS=«a&b;c» API_KEY_PROD=«k1» MYSQL_PWD=«x»",
            "GET /v1/me?access_token=«abc»&page=2&key=«AIza1» failed",
            "Server=db;Password=«s3cr3t»;User Id=app",
            r#"{"apiKey": "«a\"b»", "client_secret":"«c»", "user": "li"}"#,
            r#"body "{\"password\":\"«x1»\",\"n\":1}""#,
            "Settings(token='«abc»', retries=3), password: «swordfish», next",
            "Invalid API key: «sk-abc123»",
            "x-api-key: «abc»",
            "smtp://me@corp.test:«pw»@smtp.test postgres://app:«#pw»@db https://«ghp_0123456789abcdefghij»@h.test/r.git",
            r"postgres:\/\/app:«pw»@db\/shop",
            "SSHPASS=«a» MASTERKEY=«b» API_KEYS=«c» DB_PASSWORD=«ab'cd» next",
            r#"password=b'«pw»' {"secret":["«pw»"]} <password>«pw»</password>"#,
            "\x1b[36mapi_key\x1b[0m: \x1b[32m«pw»\x1b[0m",
            "Command '['tool', '--password', '«pw»']' and '['curl', '-u', 'bob:«pw»']' failed",
            "[('Authorization', 'Bearer «pw»')] Authorization: b'Basic «pw»'",
            r#"Authorization: Digest «username="a", response="b"»"#,
            "sshpass -p «pw» ssh h; redis-cli -h h -a «pw» ping; CREATE USER a WITH PASSWORD '«pw»'",
            "POST https://open.feishu.test/open-apis/bot/v2/hook/«0a1b-2c3d» failed",
            "tool --password «hunter2» --token=«t1» --verbose",
            "+ mysqldump -uroot -p«hunter2» shop",
            "+ curl -s -u admin:«hunter2» https://h.test",
            "数据库密码：«hunter2»，请重试",
            "-----BEGIN RSA PRIVATE KEY-----«\nMIIE\nabcd\n»-----END RSA PRIVATE KEY-----",
        ] {
            let expected = pattern("«[^»]*»").replace_all(line, MASK);
            assert_eq!(hide(&line.replace(['«', '»'], "")), expected);
            assert_eq!(hide(&expected), expected);
        }
    }

    #[test]
    fn leaves_ordinary_messages_whole() {
        for line in [
            "KeyError: 'user_id'",
            "TokenExpiredError: jwt expired",
            "FATAL: password authentication failed for user \"app\"",
            "Access denied for user 'app'@'db' (using password: YES)",
            "duplicate key: 42; DETAIL: Key (id)=(5) already exists",
            "SyntaxError: Unexpected token: export",
            "cat: /etc/app/secret.key: Input/output error",
            "rotate-key: command not found",
            "NoSuchKey: The specified key does not exist",
            "https://www.xiaohongshu.test/explore/1?xsec_token=AB1",
            "max_tokens=4096 monkey=1 PWD=/srv TOKEN_URL=https://h.test/t pass=3 fail=1",
            "http://h.test:8080/users/a@b.test and git@h.test:o/r.git",
            "run.key == 'a' and roundsman exec publish --key launch-post",
        ] {
            assert_eq!(hide(line), line);
        }
    }

    #[test]
    fn any_text_can_be_hidden() {
        check(r#"(token|key|--password|://|密码|[=:：@"'\\ \n&a汉])*"#, |text| {
            assert!(hide(&text).len() <= text.len() * 3)
        });
    }
}
