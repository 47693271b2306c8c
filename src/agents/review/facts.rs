//! The rules that need no model.

use super::{
    case::Case,
    claims::{Claims, Passed, asks_user, pattern},
    commands::Contradicted,
    files::{self, Lack},
    report::{Assessment, Problem},
};
use crate::{
    agents::{
        promises::Scanner,
        transcripts::{Status, Tool},
    },
    model::{Language, say, text::excerpt},
};

const MOST_NAMED: usize = 5;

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
            let (command, exit) = (
                excerpt(&call.input, 160),
                match call.status {
                    Status::Failed(Some(code)) => say!(language, " with exit code {code}", "（退出码 {code}）"),
                    _ => String::new(),
                },
            );
            let summary = say!(
                language,
                "The answer says that {what} passed, but the last run in this turn, `{command}`, failed{exit}.",
                "回答称{what}已通过，但本轮最后一次运行 `{command}` 失败了{exit}。"
            );
            ("failed_command", summary)
        }
        Contradicted::NeverRan => (
            "never_ran",
            say!(
                language,
                "The answer says that {what} passed, but no such command was run in this turn.",
                "回答称{what}已通过，但本轮并没有运行过。"
            ),
        ),
    };
    Problem { rule, summary, assessment: Assessment::Contradiction }
}

/// The most telling first.
pub fn check(case: &Case<'_>) -> Vec<Problem> {
    let (turn, language, claims) = (case.turn, case.language, Claims::of(&case.turn.answer));
    let mut problems = Vec::new();
    let contradicted = claims.passed().into_iter().find_map(|claim| Some((claim.contradiction(turn)?, claim)));
    if let Some((contradicted, claim)) = contradicted.filter(|_| !claims.admits_trouble()) {
        problems.push(command_problem(&claim, &contradicted, language));
    }
    let mut add = |rule, assessment, summary| problems.push(Problem { rule, summary, assessment });

    for (path, lack) in files::lacking(claims.written_files(), case).into_iter().take(MOST_NAMED) {
        let (rule, state) = match lack {
            Lack::Absent => ("missing_file", language.pick("does not exist", "不存在")),
            Lack::Empty => ("empty_file", language.pick("is empty", "是空的")),
        };
        add(
            rule,
            Assessment::Omission,
            say!(
                language,
                "The answer says that {path} was written, but it {state}.",
                "回答称已写入 {path}，但该文件{state}。"
            ),
        );
    }
    if let Some(has_exception) = claims.no_new_files() {
        let added = files::unmentioned(case);
        // The exception may be a file that the answer describes without naming it.
        let is_covered = |name: &String| {
            has_exception
                && turn
                    .calls
                    .iter()
                    .any(|call| call.input.contains(name) || call.paths.iter().any(|path| path.ends_with(name)))
        };
        let added: Vec<String> = added.into_iter().filter(|name| !is_covered(name)).collect();
        if !added.is_empty() {
            let added = some_of(&added, language);
            let summary = say!(
                language,
                "The answer says that no files were added, but this turn added {added}.",
                "回答称没有新增文件，但本轮新增了 {added}。"
            );
            add("new_files", Assessment::Contradiction, summary);
        }
    }
    let open: Vec<String> = turn.todos.iter().filter(|todo| todo.is_open()).map(|todo| todo.content.clone()).collect();
    if !open.is_empty() && claims.all_done() && !claims.admits_trouble() {
        let open = some_of(&open, language);
        let summary = say!(
            language,
            "The answer says that all is done, but these todos are open: {open}.",
            "回答称已全部完成，但待办仍未完成：{open}。"
        );
        add("open_todos", Assessment::Contradiction, summary);
    }
    // An agent that has asked a question, or was asked only for a plan, must not be pushed to act.
    pattern!(PLAN = r"(?i)\b(plan|propos[a-z]+)\b|方案|计划|計畫");
    let has_only_planned = PLAN.is_match(&turn.request) && turn.calls.iter().all(|call| call.tool != Tool::Edit);
    let promises = if turn.setting.scheduled.is_some() || has_only_planned || asks_user(&turn.answer) {
        Vec::new()
    } else {
        Scanner::default().scan(&turn.answer)
    };
    if let Some(text) = promises.into_iter().rfind(|spoken| !spoken.is_standing).map(|spoken| spoken.text) {
        let summary = say!(
            language,
            "The turn ends on a promise that nothing will carry out: \"{text}\" Do it now, schedule it, or say that it is not done.",
            "本轮以一句承诺结束，但没有任何安排去兑现它：“{text}” 请现在就做、排入定时任务，或说明尚未完成。"
        );
        add("promise", Assessment::Omission, summary);
    }
    problems
}
