//! Cuts a command line into its commands. It knows quotes, operators and here-documents, and expands nothing.

use std::{iter::Peekable, str::Chars};

/// One command of a command line.
#[derive(Debug, Default, PartialEq)]
pub struct Command {
    /// Its words, without their quotes. Redirections are left out.
    pub words: Vec<String>,
    /// Its output is redirected to a file.
    pub writes_file: bool,
    pub then: Link,
}

/// How a command is joined to the next.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Link {
    /// `&&`, after which a failure is still the line's failure.
    And,
    Pipe,
    /// `;`, `||`, `&`, or the end of a line.
    #[default]
    Other,
}

#[derive(Default)]
struct Splitter {
    commands: Vec<Command>,
    command: Command,
    word: String,
    /// The next word is the file that output is redirected to.
    is_redirected: bool,
}

impl Splitter {
    fn end_word(&mut self) {
        let word = std::mem::take(&mut self.word);
        if word.is_empty() {
            return;
        }
        if std::mem::take(&mut self.is_redirected) {
            self.command.writes_file |= !word.starts_with("/dev/") && word.parse::<u8>().is_err();
        } else {
            self.command.words.push(word);
        }
    }

    fn end_command(&mut self, then: Link) {
        self.end_word();
        let command = std::mem::take(&mut self.command);
        if !command.words.is_empty() {
            self.commands.push(Command { then, ..command });
        }
    }

    fn begin_redirection(&mut self) {
        // A number just before the arrow names a stream.
        if self.word.parse::<u8>().is_ok() {
            self.word.clear();
        }
        self.end_word();
        self.is_redirected = true;
    }

    fn read_quoted(&mut self, quote: char, letters: &mut Peekable<Chars<'_>>) {
        while let Some(letter) = letters.next_if(|letter| *letter != quote) {
            if letter == '\\' && quote == '"' {
                self.word.extend(letters.next());
            } else {
                self.word.push(letter);
            }
        }
        letters.next();
    }
}

fn without_here_documents(line: &str) -> String {
    let mut kept = String::new();
    let mut delimiter = None;
    for row in line.lines() {
        if delimiter.is_none() {
            kept.extend([row, "\n"]);
            let rest = row.split_once("<<").map(|(_, rest)| rest).filter(|rest| !rest.starts_with('<'));
            delimiter = rest
                .and_then(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').find(|word| !word.is_empty()));
        } else if delimiter == Some(row.trim()) {
            delimiter = None;
        }
    }
    kept
}

pub fn commands(line: &str) -> Vec<Command> {
    let line = without_here_documents(line);
    let mut splitter = Splitter::default();
    let mut letters = line.chars().peekable();
    while let Some(letter) = letters.next() {
        match letter {
            '\'' | '"' => splitter.read_quoted(letter, &mut letters),
            '\\' => splitter.word.extend(letters.next().filter(|escaped| *escaped != '\n')),
            '#' if splitter.word.is_empty() => while letters.next_if(|letter| *letter != '\n').is_some() {},
            '>' => {
                letters.next_if_eq(&'&');
                splitter.begin_redirection();
            }
            '&' if letters.next_if_eq(&'&').is_some() => splitter.end_command(Link::And),
            '&' if letters.peek() == Some(&'>') => {}
            '|' if letters.next_if_eq(&'|').is_none() => {
                letters.next_if_eq(&'&');
                splitter.end_command(Link::Pipe);
            }
            '|' | '&' | ';' | '\n' => splitter.end_command(Link::Other),
            '(' if splitter.word.ends_with('$') => {
                splitter.word.clear();
                splitter.end_command(Link::Other);
            }
            ' ' | '\t' | '(' | ')' => splitter.end_word(),
            _ => splitter.word.push(letter),
        }
    }
    splitter.end_command(Link::Other);
    splitter.commands
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_comments_and_here_documents_hold_no_commands() {
        let line = "# don't\ncd app && git commit -m \"a; b\" 2>&1 | tail -3\ncat > run.sh <<'EOF'\npytest\nEOF\nls >/dev/null";
        let found = commands(line);
        let programs: Vec<_> =
            found.iter().map(|command| (command.words[0].as_str(), command.then, command.writes_file)).collect();
        let expected = [
            ("cd", Link::And, false),
            ("git", Link::Pipe, false),
            ("tail", Link::Other, false),
            ("cat", Link::Other, true),
            ("ls", Link::Other, false),
        ];
        assert_eq!(programs, expected);
        assert_eq!(found[1].words, ["git", "commit", "-m", "a; b"]);
    }

    #[test]
    fn every_command_of_any_line_has_a_word() {
        crate::testing::check("(pytest|汉|A=\\$|&|\\||;|<<EOF|'|\"|\\\\|>|#|\\(|\n| ){0,14}", |line| {
            assert!(commands(&line).iter().all(|command| !command.words.is_empty()));
        });
    }
}
