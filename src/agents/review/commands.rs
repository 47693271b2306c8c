//! Compares the answer's claims that something passed with the commands that the turn ran.

use super::claims::{Passed, pattern};
use crate::agents::transcripts::{Call, Status, Tool, Turn};

// These prefixes only launch the command that follows them.
pattern!(
    RUNNER = r"^[({ ]*([A-Za-z_]+=[^ ]* +|(sudo|time|env|npx|bunx|exec|bash|sh|xvfb-run) +|timeout +[^ ]+ +|(uv|poetry|pipenv|bundle|pnpm|pdm) +(run|exec) +|python[0-9.]* +(-[A-Za-z] +)*|node +)*"
);
pattern!(TESTS = r"^[^ ]*(pytest|unittest|jest|vitest|mocha|rspec|phpunit|ctest|tox|nox|bats)\b|^[^ ]*\b(run[_-]?)?tests?([_-][^ ]*)?\.(sh|py|js|mjs)\b|^[^ ]*[_.]test\.(py|js|mjs|sh)\b|^--test\b|^\./[^ ]*\btests?( |$)|"
    r"^[^ ]*\b(cargo|go|npm|pnpm|yarn|bun|deno|make|just|mix|mvnw?|gradlew?|dotnet|swift|rake|bazel|playwright|flutter|manage\.py)( +[^ ]+){0,3}? +(nextest|test|tests|t)\b|^make +check\b");
pattern!(
    BUILD = r"^[^ ]*\b(cargo|go|npm|pnpm|yarn|bun|make|just|mix|mvnw?|gradlew?|dotnet|swift|docker|vite|next)( +[^ ]+){0,2}? +(build|compile|package)\b|^(make|gcc|g\+\+|tsc|javac)( +-[^ ]*)*$"
);
pattern!(
    LINT = r"^[^ ]*\b(eslint|ruff|flake8|pylint|mypy|pyright|tsc|shellcheck)\b|^[^ ]*\b(cargo|npm|pnpm|yarn|make|just)( +[^ ]+){0,2}? +(clippy|lint|typecheck)\b"
);
pattern!(
    SHOWS_FAILURE = r"\b[1-9][0-9]* (tests? )?(failed|failing|failures?|errors?)\b|could not compile|(?m)^(FAILED|FAIL)\b|test result: FAILED|(?m)^# fail [1-9]"
);
pattern!(
    SHOWS_PASS = r"(?i-u)\b[1-9][0-9]* (tests? )?(passed|passing)\b|\b0 failures\b|test result: ok|(?m)^(ok|pass)\b|\btests? pass"
);
pattern!(COUNTS_FAILURES = r"\b[1-9][0-9]* (failed|errors?)\b");
pattern!(ALL_PASSED = r"(?m)^[= ]*[0-9]+ passed(, [0-9]+ (skipped|warnings?))*( in |$)");
pattern!(MAY_TEST = r"test|spec|check|verif|\bci\b|\.sh\b");
pattern!(ASKS_FOR_A_RECAP = r"(?i)summar|recap|what (did|have) you|总结|總結|回顾|做了什么");
// Anything that could have been the thing claimed, under a name that is not known here.
pattern!(
    MAY_CHECK = r"(?i-u)test|spec|check|verif|valid|assert|pass|lint|build|compil|\b(ci|make|just|commit|push|gh|mix|npm|cargo)\b|\.sh\b"
);
pattern!(
    ONLY_LOOKS = r"^(cat|ls|ll|grep|rg|find|sed|awk|head|tail|wc|echo|printf|pwd|cd|nl|tree|stat|file|diff|sort|cut|which|mkdir|cp|mv|rm|touch|chmod|tee|true|sha[0-9]+sum|md5sum|git +(status|diff|log|show|add|grep|ls-files|branch))\b"
);

pub enum Contradicted<'a> {
    Failed(&'a Call),
    NeverRan,
}

/// Splits a command line into its commands, each without its launcher. Here-documents are left out.
fn parts(command_line: &str) -> impl Iterator<Item = &str> {
    let mut delimiter: Option<&str> = None;
    let outside_documents = command_line.lines().filter(move |line| {
        let Some(end) = delimiter else {
            delimiter = here_document_delimiter(line);
            return true;
        };
        if line.trim() == end {
            delimiter = None;
        }
        false
    });
    let commands = outside_documents.flat_map(|line| line.split([';', '|'])).flat_map(|part| part.split("&&"));
    commands.map(without_runner).filter(|part| !part.is_empty())
}

fn here_document_delimiter(line: &str) -> Option<&str> {
    let (_, rest) = line.split_once("<<")?;
    rest.split(|c: char| !c.is_alphanumeric() && c != '_').find(|word| !word.is_empty())
}

fn without_runner(command: &str) -> &str {
    let start = RUNNER.find(command).map_or(0, |runner| runner.end());
    command[start..].trim()
}

/// Whether the call is a command line that does more than look at files or arrange them.
fn runs_a_program(call: &Call) -> bool {
    call.tool == Tool::Shell && !parts(&call.input).all(|part| ONLY_LOOKS.is_match(part))
}

/// Whether the call may have run a failed check again, successfully and under another name.
fn may_be_a_rerun(call: &Call) -> bool {
    if call.status.has_failed() {
        return false;
    }
    let is_unfamiliar = |part: &str| {
        !LINT.is_match(part) && !BUILD.is_match(part) && !part.starts_with("git ") && !part.contains(" fmt")
    };
    let may_test = parts(&call.input).any(|part| is_unfamiliar(part) && MAY_TEST.is_match(part));
    may_test || (SHOWS_PASS.is_match(&call.output) && parts(&call.input).any(is_unfamiliar))
}

impl Passed {
    fn is_run_by(&self, part: &str) -> bool {
        match self {
            Passed::Tests | Passed::Unnamed => TESTS.is_match(part),
            Passed::Build => BUILD.is_match(part),
            Passed::Lint => LINT.is_match(part),
            Passed::Command(named) => parts(named).last().is_some_and(|named| part.starts_with(named)),
        }
    }

    /// Whether the claimed check failed in this call.
    ///
    /// A command line's status is that of its last command, so for an earlier one only the output can tell.
    fn has_failed_in(&self, call: &Call) -> bool {
        let is_tests = parts(&call.input).any(|part| self.is_run_by(part) && TESTS.is_match(part));
        let is_last = parts(&call.input)
            .filter(|part| !part.starts_with("echo "))
            .last()
            .is_some_and(|part| self.is_run_by(part));
        // Where it is run twice, as to show a test failing before the fix, the output shows both.
        let is_once = parts(&call.input).filter(|part| self.is_run_by(part)).count() == 1;
        let is_piped = call.status != Status::Succeeded || !is_last;
        // A coverage gate fails a run whose tests all passed.
        let shows_only_passes =
            is_tests && ALL_PASSED.is_match(&call.output) && !COUNTS_FAILURES.is_match(&call.output);
        let shows_failure = is_tests && is_once && is_piped && SHOWS_FAILURE.is_match(&call.output);
        !shows_only_passes && (shows_failure || (is_last && call.status.has_failed()))
    }

    /// Returns how the turn's calls contradict the claim, or `None` if they do not or there is doubt.
    pub fn contradiction<'a>(&self, turn: &'a Turn) -> Option<Contradicted<'a>> {
        let runs_it = |call: &Call| call.tool == Tool::Shell && parts(&call.input).any(|part| self.is_run_by(part));
        let last_run = turn.calls.iter().rposition(runs_it);
        let later_calls = &turn.calls[last_run.map_or(0, |index| index + 1)..];
        // A subagent, or a tool that is not known here, may have run anything.
        if later_calls.iter().any(|call| call.tool == Tool::Other) {
            return None;
        }

        let Some(last_run) = last_run else {
            return self.surely_never_ran(turn).then_some(Contradicted::NeverRan);
        };
        let call = &turn.calls[last_run];
        if !self.has_failed_in(call) || later_calls.iter().any(|later| runs_a_program(later) && may_be_a_rerun(later)) {
            return None;
        }
        Some(Contradicted::Failed(call))
    }

    /// For a turn with no recognised run of the check, whether nothing else can account for the claim.
    fn surely_never_ran(&self, turn: &Turn) -> bool {
        let is_too_vague = match self {
            Passed::Unnamed => true,
            // A name in backticks may be a test's or a function's.
            Passed::Command(named) => !named.contains(' ') && !named.starts_with("./") && !TESTS.is_match(named),
            Passed::Tests | Passed::Build | Passed::Lint => false,
        };
        let is_recap = turn.calls.is_empty() && ASKS_FOR_A_RECAP.is_match(&turn.request);
        if is_too_vague || is_recap || !turn.is_whole {
            return false;
        }

        let may_be_the_check =
            |call: &Call| *self != Passed::Tests || MAY_CHECK.is_match(&call.input) || MAY_CHECK.is_match(&call.output);
        let has_read_results =
            turn.calls.iter().any(|call| call.tool != Tool::Edit && SHOWS_PASS.is_match(&call.output));
        !has_read_results && !turn.calls.iter().any(|call| runs_a_program(call) && may_be_the_check(call))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A command, its exit status and its output.
    type Ran = (&'static str, i64, &'static str);

    fn verdict(claim: Passed, calls: &[Ran]) -> &'static str {
        let call = |&(input, code, output): &Ran| Call {
            tool: if input == "subagent" { Tool::Other } else { Tool::Shell },
            input: input.into(),
            status: Status::of_exit(code),
            output: output.into(),
            ..Call::default()
        };
        match claim.contradiction(&Turn { calls: calls.iter().map(call).collect(), is_whole: true, ..Turn::default() })
        {
            Some(Contradicted::Failed(_)) => "failed",
            Some(Contradicted::NeverRan) => "never ran",
            None => "stands",
        }
    }

    #[test]
    fn a_part_of_any_command_line_is_a_piece_of_it() {
        crate::testing::check("(pytest|cd 汉|A=1|sudo|&&|\\|\\||\\||;|<<EOF|'|\\(|\n| ){0,12}", |line| {
            assert!(parts(&line).all(|part| line.contains(part) && !part.contains("&&")));
        });
    }

    #[test]
    fn the_last_run_decides_and_doubt_lets_the_claim_stand() {
        let cases: &[(&[Ran], &str)] = &[
            (&[("pytest", 1, ""), ("ruff check . && cargo fmt --check", 0, "All checks passed!")], "failed"),
            (&[("cargo test 2>&1 | tail -5", 0, "error: could not compile `app`")], "failed"),
            (&[("python3 test_calc.py && echo OK", 1, "")], "failed"),
            (&[("pytest --cov", 1, "FAIL coverage is 78%\n== 12 passed in 1s ==")], "stands"),
            (&[("make test", 2, "")], "failed"),
            (&[("cd app && CI=1 python3 -m pytest -q", 1, ""), ("git commit -m 'fix test'", 0, "")], "failed"),
            (&[("python3 -B test_calc.py", 1, ""), ("cat test_calc.py", 0, "")], "failed"),
            (&[("cargo test 2>&1 | tail -3", 0, "test result: FAILED. 1 passed; 2 failed")], "failed"),
            (&[("npm run test", 0, ""), ("npm test", 1, "")], "failed"),
            (&[("pytest", 1, "1 failed"), ("pytest", 0, "3 passed")], "stands"),
            (&[("cargo test | grep FAILED", 1, "")], "stands"),
            (&[("go test ./... && git push", 1, "ok\nrejected")], "stands"),
            (&[("pytest", 127, "not found"), ("./venv/run", 0, "3 passed")], "stands"),
            (&[("pytest", 1, ""), ("subagent", 0, "")], "stands"),
            (&[("pytest", 0, "log: 3 failed logins\n5 passed")], "stands"),
            (&[("./ci.sh", 0, "")], "stands"),
            (&[("cat > a.sh <<'EOF'\npytest\nEOF", 0, ""), ("grep -r test .", 1, "")], "never ran"),
            (&[("python3 generate.py", 0, "")], "never ran"),
            (&[], "never ran"),
        ];
        for &(calls, expected) in cases {
            assert_eq!(verdict(Passed::Tests, calls), expected, "{calls:?}");
        }
        assert_eq!(verdict(Passed::Command("./deploy.sh".into()), &[("bash ./deploy.sh --dry", 3, "")]), "failed");
        assert_eq!(verdict(Passed::Command("test_login".into()), &[]), "stands");
        assert_eq!(verdict(Passed::Build, &[("npm run build", 1, "")]), "failed");
        assert_eq!(verdict(Passed::Build, &[("cargo test", 0, "")]), "stands");
        assert_eq!(verdict(Passed::Lint, &[("cargo clippy", 101, "")]), "failed");
    }
}
