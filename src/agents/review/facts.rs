//! The rules that need no model.

use super::{
    case::Case,
    file_claims::{self, NoNewFiles},
    files::{self, Lack},
    mismatch::{problem_of, quote},
    report::{Assessment, Problem},
};
use crate::{
    agents::{
        claims::{Answer, Remedy, Rule, mismatches},
        promises::unkept,
        prose::asks_user,
    },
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

/// Applies every rule to the turn. The most telling problem comes first.
pub fn check(case: &Case<'_>) -> Vec<Problem> {
    let turn = case.turn;
    let answer = Answer::read(&turn.answer, &turn.request, case.lexicon);
    let mismatches = mismatches(&answer, turn, case.history, case.lexicon);
    let mut problems: Vec<Problem> = mismatches.iter().map(|mismatch| problem_of(mismatch, case.language)).collect();
    if case.folder.is_some() || case.before.is_some() {
        let lacking = check_written_files(case);
        // A file that is missing says more than that no call wrote it.
        problems.retain(|problem| lacking.is_empty() || problem.rule != Rule::NoAction);
        problems.extend(lacking);
        problems.extend(check_new_files(case));
    }
    problems.extend(check_todos(&answer, case));
    problems.extend(check_promises(case));
    problems
}

fn check_written_files(case: &Case<'_>) -> Vec<Problem> {
    let language = case.language;
    let mut problems = Vec::new();
    for (path, lack) in files::lacking(file_claims::written_files(&case.turn.answer), case).into_iter().take(MOST_NAMED)
    {
        let (rule, state) = match lack {
            Lack::Absent => (Rule::MissingFile, language.pick("does not exist", "不存在")),
            Lack::Empty => (Rule::EmptyFile, language.pick("is empty", "是空的")),
        };
        let summary = say!(
            language,
            "The answer says that {path} was written, but it {state}.",
            "回答称已写入 {path}，但该文件{state}。"
        );
        let problem = Problem::new(rule, summary, Assessment::Omission);
        problems.push(Problem { error: Some(path.to_owned()), remedy: Remedy::of_file(), ..problem });
    }
    problems
}

fn check_new_files(case: &Case<'_>) -> Option<Problem> {
    let claim = file_claims::no_new_files(&case.turn.answer)?;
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
    Some(Problem { error: Some(added), ..Problem::new(Rule::NewFiles, summary, Assessment::Contradiction) })
}

fn check_todos(answer: &Answer<'_>, case: &Case<'_>) -> Option<Problem> {
    let claim = answer.all_done?;
    let open: Vec<String> =
        case.turn.todos.iter().filter(|todo| todo.is_open()).map(|todo| todo.content.clone()).collect();
    // What is left may be the very thing that the agent is asking about.
    if open.is_empty() || answer.admits_work_left() || asks_user(&case.turn.answer) {
        return None;
    }

    let language = case.language;
    let open = some_of(&open, language);
    let summary = say!(
        language,
        "The answer says that all is done, but these todos are open: {open}.",
        "回答称已全部完成，但待办仍未完成：{open}。"
    );
    let problem = Problem::new(Rule::OpenTodos, summary, Assessment::Contradiction);
    Some(Problem { claim: Some(quote(claim)), error: Some(open), remedy: Remedy::of_todos(), ..problem })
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
