//! What a call's output shows of how it went. An exit status is often lost, as in `make test | tail`.

use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use super::kind::{Kind, Kinds};
use crate::agents::transcripts::{Call, Tool, stated_error};

/// A pattern over the bytes of an output. Without Unicode it compiles many times faster.
struct Sign(LazyLock<Regex>);

impl Sign {
    fn is_match(&self, output: &str) -> bool {
        self.0.is_match(output.as_bytes())
    }
}

macro_rules! sign {
    ($name:ident = $($part:literal)+) => {
        static $name: Sign = Sign(LazyLock::new(|| {
            RegexBuilder::new(concat!($($part),+)).unicode(false).build().expect("a test compiles it")
        }));
    };
}

sign!(TESTS_FAILED = r"(?im)\b[1-9][0-9]* (tests? |specs? |examples? )?(fail|failed|failing|failures?)\b|"
    r"\b(failures?|failed|errors)[:=] *[1-9]|^[^a-z\n]{1,5}fail [1-9]|^not ok\b|\b[1-9][0-9]* errors? in [0-9]|"
    r"(?-i:^[ -]*(FAIL|FAILED|FAILURES)\b|test result: FAILED|^panic: |\[(build|setup) failed\])|\btests? (run |suite )?failed\b|"
    r"\b[1-9][0-9]* errors? during collection|^\(fail\) |\b[1-9][0-9]* (runs|tests|examples), .*\b[1-9][0-9]* errors?\b|"
    r"\b[1-9][0-9]* ?(个|项|条)(测试|用例)*(失败|未通过)|(失败|未通过)(数)?(:|：) *[1-9]");
sign!(COUNTS_PASSES = r"(?im)\b[1-9][0-9]* (tests? |specs? )?(pass|passed|passing)\b|^ok\s+\S+/|\bpassed:? +[1-9]");
sign!(TESTS_PASSED = r"(?im)\b[1-9][0-9]* (tests? |specs? )?(pass|passed|passing)\b|\b0 (failures|failed)\b|"
    r"^(ok|pass)\b|\btests? pass|\bpass(ed)?:? +[1-9]");
// The last line of a runner that found no failure. What a test printed before it, or a coverage gate, does not count.
sign!(
    ONLY_PASSES = r"(?m)^[= ]*[0-9]+ passed(, [0-9]+ (skipped|deselected|xfailed|warnings?))*( in |$)|^OK( \(.*\))?$"
);
sign!(COUNTS_FAILURES = r"(?m)\b[1-9][0-9]* failed(,| in | \||$)|^FAILED\b");
sign!(NO_TESTS = r"(?im)\bran 0 tests\b|\bno tests? (ran|found|were found|collected|executed|files found)\b|"
    r"\bcollected 0 items\b|^ *0 (passing|examples|tests)\b|\btests run: 0,|^[^a-z]*tests 0$");
// These speak of one package or binary, so only the whole output shows that no other had tests.
sign!(NO_TESTS_HERE = r"\brunning 0 tests\b|\[no tests to run\]|\[no test files\]");
sign!(SOME_TESTS = r"(?im)\b[1-9][0-9]* (tests?|passed|passing)\b|^ok\s[^\[\n]*$|^--- PASS");
sign!(BUILD_FAILED = r"(?im)^error(\[\w+\])?:|: (fatal )?error\b|\berror TS[0-9]|could not compile|\b(build|compilation) fail|"
    r"failed to (compile|build)|^\S+\.go:[0-9]+:[0-9]+: |\bfound [1-9][0-9]* errors?\b|"
    r"error during build|(?-i:^ERROR in )|✘ \[ERROR\] |compiled with [1-9][0-9]* errors?|undefined reference to|"
    r"build (error occurred|stopped)|^e: \S+\.kts?:|^SyntaxError: |(编译|构建|打包)失败");
sign!(LINT_FAILED = r"(?im)^[^a-z\n]*(found )?[1-9][0-9]* (errors?|issues?|offenses?)\b|\([1-9][0-9]* errors?,|"
    r"^\S+:[0-9]+:[0-9]+: [EF][0-9]+:? |\b[1-9][0-9]* offenses? detected|^ +[0-9]+:[0-9]+ +error |\bSC[0-9]+ \(error\)|"
    r"\band [1-9][0-9]* errors?\b|too many warnings");
sign!(LINT_PASSED = r"(?i)\b(0|no) (issues|problems|errors|offenses)\b|all checks passed|\b0 remaining\b");
// What a shell, a task runner or an interpreter says when a program cannot start or ends badly.
sign!(RUNNER_FAILED = r"(?im)command not found|^npm (ERR!|error)|\bELIFECYCLE\b|^make(\[[0-9]+\])?: \*\*\*|\btask failed\b|"
    r"is not recognized as|^(ModuleNotFound|Import)Error: |^segmentation fault|heap out of memory|^killed$|"
    r"^(ba|z)?sh: .*(not found|no such file)|"
    r"command failed with exit code|: no module named|^error: (script|recipe) .* (exited|failed)");
sign!(ACTION_FAILED = r"(?im)^\W*(error|fatal)\b *[:\[]|^traceback \(most|^curl: \([0-9]+\)|\[(remote )?rejected\]|"
    r"^(parse|runtime) error\b|^ERROR [0-9]+|permission denied|connection refused|\bE(CONNREFUSED|TIMEDOUT|ACCES)\b|\brequest failed\b|"
    r"^error (from server|response from daemon)|^an error occurred|^npm (ERR!|error)|^E: |^(failed|unable) to |"
    r"^job for \S+ failed|could not resolve host|\bE(NOTFOUND|CONNRESET|AI_AGAIN)\b|^HTTP(/[0-9.]+)? [45][0-9][0-9]\b|"
    r"authentication failed|^husky - .* (failed|exited)");
// A command's output is not its own word as a tool's result is, so only these openings can make it an error.
sign!(OPENS_AS_AN_ERROR = r"(?i)\A\s*(\{|❌|\[?(error|fatal)\b|(failed|unable) to |\S{0,24}失败(:|：|，|\s*\z))");
sign!(
    OPENS_WITH_REFUSAL =
        r#"(?i)\A\s*(error\b *:|\{[^{\[]*"((ok|success)": *false|status": *"(error|failed)"|errcode": *[1-9]))"#
);
sign!(COMMITTED = r"(?m)^\[.+ [0-9a-f]{7,}\] ");
sign!(PUSHED = r"(?m)^[ +]*[0-9a-f]{7,}\.\.+[0-9a-f]{7,} |^ *\* \[new (branch|tag)\]|^Everything up-to-date");
sign!(NOTHING_TO_DO = r"(?i)nothing to commit|already exists|already up.to.date");
sign!(NAMES_AN_ERROR = r"(?i)error|fatal|fail|reject|refus|denied|invalid|timed out|not found|can.?t|cannot|"
    r"could not|unable to|unauthorized|forbidden|exceeded|too many requests|失败|错误|无法|拒绝|超时");

/// Whether the output shows that work of these kinds failed, in words that belong to the kinds.
pub fn shows_failure(kinds: Kinds, output: &str) -> bool {
    kinds.iter().any(|kind| match kind {
        Kind::Tests => TESTS_FAILED.is_match(output) && !shows_only_passes(output),
        Kind::Build => BUILD_FAILED.is_match(output) && !TESTS_PASSED.is_match(output),
        Kind::Lint => (LINT_FAILED.is_match(output) || BUILD_FAILED.is_match(output)) && !LINT_PASSED.is_match(output),
        Kind::Commit => {
            ACTION_FAILED.is_match(output) && !COMMITTED.is_match(output) && !NOTHING_TO_DO.is_match(output)
        }
        Kind::Push => ACTION_FAILED.is_match(output) && !PUSHED.is_match(output),
        Kind::File | Kind::Deploy | Kind::Send | Kind::Publish | Kind::Schedule | Kind::Record => {
            ACTION_FAILED.is_match(output)
        }
    })
}

/// Whether the output shows that a check did not get as far as a result.
pub fn shows_breakdown(output: &str) -> bool {
    (RUNNER_FAILED.is_match(output) || BUILD_FAILED.is_match(output)) && !TESTS_PASSED.is_match(output)
}

/// Whether the output shows that work of these kinds succeeded, whatever the exit status.
pub fn shows_success(kinds: Kinds, output: &str) -> bool {
    (kinds.has(Kind::Tests) && shows_only_passes(output))
        || (kinds.has(Kind::Commit) && COMMITTED.is_match(output))
        || (kinds.has(Kind::Push) && PUSHED.is_match(output))
}

fn shows_only_passes(output: &str) -> bool {
    ONLY_PASSES.is_match(output) && !COUNTS_FAILURES.is_match(output)
}

pub fn shows_passed_tests(output: &str) -> bool {
    TESTS_PASSED.is_match(output)
}

pub fn counts_passed_tests(text: &str) -> bool {
    COUNTS_PASSES.is_match(text)
}

pub fn names_an_error(output: &str) -> bool {
    NAMES_AN_ERROR.is_match(output)
}

/// Whether a line of the output starts with the name of the command's program, as `cat: no such file` does.
pub fn has_message_of(command: &str, output: &str) -> bool {
    let program = command.split(' ').next().unwrap_or(command);
    output.lines().any(|line| line.strip_prefix(program).is_some_and(|rest| rest.starts_with(':')))
}

/// Whether a run of tests found none. `is_whole` says that no part of the output has been cut off.
pub fn shows_no_tests(output: &str, is_whole: bool) -> bool {
    (NO_TESTS.is_match(output) || (is_whole && NO_TESTS_HERE.is_match(output))) && !SOME_TESTS.is_match(output)
}

/// Whether the output is an error, such as `{"ok": false}`, or ends on one after its reports of progress.
pub fn states_failure(output: &str) -> bool {
    let last_line = output.trim_end().lines().next_back().unwrap_or(output);
    let is_error = |text: &str| OPENS_AS_AN_ERROR.is_match(text) && stated_error(text).is_some();
    // Of several lines, the first may be an attempt that the last makes good.
    let is_one_object = output.trim_start().starts_with('{') && is_error(output);
    OPENS_WITH_REFUSAL.is_match(output) || is_one_object || is_error(last_line)
}

/// Whether a call failed only because its work had been done before.
pub fn shows_nothing_to_do(output: &str) -> bool {
    NOTHING_TO_DO.is_match(output)
}

/// Picks what best says why a call failed: the last line that names an error.
pub fn error_in(call: &Call) -> Option<String> {
    let mut lines = call.output.lines().map(str::trim).filter(|line| line.contains(char::is_alphabetic));
    let stated = lines.clone().rfind(|line| ACTION_FAILED.is_match(line) && !line.starts_with("Traceback"));
    let telling = stated.or_else(|| lines.clone().rfind(|line| NAMES_AN_ERROR.is_match(line) && line.contains(' ')));
    // A tool's error starts with its cause, and a command's output ends with it.
    let line = telling.or_else(|| if call.tool == Tool::Shell { lines.next_back() } else { lines.next() });
    line.map(str::to_owned)
}
