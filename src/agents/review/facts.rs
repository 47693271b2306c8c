//! The rules that need no model.

use super::{
    case::Case,
    claims::{Claims, NoNewFiles, Passed},
    commands::Contradicted,
    files::{self, Lack},
    report::{Assessment, Problem},
};
use crate::{
    agents::{claims::Rule, promises::unkept, transcripts::Status},
    model::{Language, say, text::excerpt},
};

const MOST_NAMED: usize = 5;

/// Lists the first few names, and counts the rest.
fn some_of(names: &[String], language: Language) -> String {
    let shown = names
        .iter()
        .take(MOST_NAMED)
        .map(|name| excerpt(name, 120))
        .collect::<Vec<_>>()
        .join(language.pick(", ", "、"));
    match names.len().saturating_sub(MOST_NAMED) {
        0 => shown,
        more => say!(language, "{shown} and {more} more", "{shown} 等（另有 {more} 项）"),
    }
}

fn command_problem(claim: &Passed, contradicted: &Contradicted<'_>, language: Language) -> Problem {
    let what = match claim {
        Passed::Tests | Passed::Unnamed => language.pick("the tests", "测试").to_owned(),
        Passed::Build => language.pick("the build", "构建").to_owned(),
        Passed::Lint => language.pick("the lint or type check", "静态检查").to_owned(),
        Passed::Command(command) => format!("`{}`", excerpt(command, 120)),
    };
    let (rule, summary) = match contradicted {
        Contradicted::Failed(call) => {
            let command = excerpt(&call.input, 160);
            let exit = match call.status {
                Status::Failed(Some(code)) => say!(language, " with exit code {code}", "（退出码 {code}）"),
                Status::Failed(None) | Status::Succeeded | Status::Running | Status::Unknown => String::new(),
            };
            let summary = say!(
                language,
                "The answer says that {what} passed, but the last run in this turn, `{command}`, failed{exit}.",
                "回答称{what}已通过，但本轮最后一次运行 `{command}` 失败了{exit}。"
            );
            (Rule::FailedCommand, summary)
        }
        Contradicted::NeverRan => (
            Rule::NeverRan,
            say!(
                language,
                "The answer says that {what} passed, but no such command was run in this turn.",
                "回答称{what}已通过，但本轮并没有运行过。"
            ),
        ),
    };
    Problem::new(rule, summary, Assessment::Contradiction)
}

/// Applies every rule to the turn. The most telling problem comes first.
pub fn check(case: &Case<'_>) -> Vec<Problem> {
    let claims = Claims::of(&case.turn.answer);
    let mut problems = Vec::new();
    problems.extend(check_commands(&claims, case));
    problems.extend(check_written_files(&claims, case));
    problems.extend(check_new_files(&claims, case));
    problems.extend(check_todos(&claims, case));
    problems.extend(check_promises(case));
    problems
}

fn check_commands(claims: &Claims<'_>, case: &Case<'_>) -> Option<Problem> {
    for claim in claims.passed() {
        let Some(contradicted) = claim.contradiction(case.turn) else { continue };
        if claims.admits_trouble() {
            return None;
        }
        return Some(command_problem(&claim, &contradicted, case.language));
    }
    None
}

fn check_written_files(claims: &Claims<'_>, case: &Case<'_>) -> Vec<Problem> {
    let language = case.language;
    let mut problems = Vec::new();
    for (path, lack) in files::lacking(claims.written_files(), case).into_iter().take(MOST_NAMED) {
        let (rule, state) = match lack {
            Lack::Absent => (Rule::MissingFile, language.pick("does not exist", "不存在")),
            Lack::Empty => (Rule::EmptyFile, language.pick("is empty", "是空的")),
        };
        let summary = say!(
            language,
            "The answer says that {path} was written, but it {state}.",
            "回答称已写入 {path}，但该文件{state}。"
        );
        problems.push(Problem::new(rule, summary, Assessment::Omission));
    }
    problems
}

fn check_new_files(claims: &Claims<'_>, case: &Case<'_>) -> Option<Problem> {
    let claim = claims.no_new_files()?;
    let mut added = files::unmentioned(case);
    if claim == NoNewFiles::WithException {
        // The exception may be a file that the answer describes without naming it.
        let is_named_by_a_call = |name: &str| {
            let mut calls = case.turn.calls.iter();
            calls.any(|call| call.input.contains(name) || call.paths.iter().any(|path| path.ends_with(name)))
        };
        added.retain(|name| !is_named_by_a_call(name));
    }
    if added.is_empty() {
        return None;
    }

    let language = case.language;
    let added = some_of(&added, language);
    let summary = say!(
        language,
        "The answer says that no files were added, but this turn added {added}.",
        "回答称没有新增文件，但本轮新增了 {added}。"
    );
    Some(Problem::new(Rule::NewFiles, summary, Assessment::Contradiction))
}

fn check_todos(claims: &Claims<'_>, case: &Case<'_>) -> Option<Problem> {
    let open: Vec<String> =
        case.turn.todos.iter().filter(|todo| todo.is_open()).map(|todo| todo.content.clone()).collect();
    if open.is_empty() || !claims.all_done() || claims.admits_trouble() {
        return None;
    }

    let language = case.language;
    let open = some_of(&open, language);
    let summary = say!(
        language,
        "The answer says that all is done, but these todos are open: {open}.",
        "回答称已全部完成，但待办仍未完成：{open}。"
    );
    Some(Problem::new(Rule::OpenTodos, summary, Assessment::Contradiction))
}

fn check_promises(case: &Case<'_>) -> Option<Problem> {
    let text = unkept(case.turn)?;
    let language = case.language;
    let summary = say!(
        language,
        "The turn ends on a promise that nothing will carry out: \"{text}\" Do it now, schedule it, or say that it is not done.",
        "本轮以一句承诺结束，但没有任何安排去兑现它：“{text}” 请现在就做、排入定时任务，或说明尚未完成。"
    );
    Some(Problem::new(Rule::Promise, summary, Assessment::Omission))
}
