//! The set-up in examples/xiaohongshu, against a server that has the same tools and answers.

use std::fs;

use crate::{
    contracts::told,
    support::{
        mcp::{McpClient, McpServer, Publishing, note, text_of},
        *,
    },
};

/// The address that the example and the manual give the server.
pub const USUAL_URL: &str = "http://127.0.0.1:18060/mcp";

#[test]
fn the_xiaohongshu_example_publishes_once_and_only_what_it_can_verify() {
    let hook = Hook::new();
    let server = McpServer::start();
    let example = fs::read_to_string(repository("examples/xiaohongshu/roundsman.toml")).unwrap();
    // The site has a store of its own.
    let example = example.replace(USUAL_URL, &server.url()).replace("\nstore ", "\n# store ");
    let site = Site::new(&format!("{example}{}", hook.sink("hook"))).with_env("XHS_NICKNAME", "brand");

    for (account, exit_code) in [(None, 1), (Some("brand2"), 1), (Some("brand"), 0)] {
        server.sign_in(account);
        site.run(&["check", "signed_in"]).exits(exit_code);
    }

    let daemon = site.start();
    wait_until("the job's first run", || daemon.entry("jobs", "signed_in")["pass"] == 1);
    let mut agent = McpClient::through_guard(&site, &server);
    for _ in 0..2 {
        let response = agent.publish("新品上市");
        assert!(response["result"]["isError"] != true && text_of(&response).contains("内容发布成功"), "{response}");
    }
    assert_eq!(told(&hook, &daemon, 0), [""; 0]);

    server.set_publishing(Publishing::FailsAfterPosting);
    let unconfirmed = agent.publish("未确认");
    assert!(unconfirmed["result"]["isError"] != true, "{unconfirmed}");

    let mut scheduled = note("明天见");
    scheduled["schedule_at"] = json!("2030-01-20T10:30:00+08:00");
    assert!(text_of(&agent.call("publish_content", scheduled)).contains("not scheduled"));
    server.add_post("手动发布");
    assert!(text_of(&agent.publish("手动发布")).contains("title is new"));
    server.sign_in(Some("brand2"));
    assert!(text_of(&agent.publish("别的账号")).contains("right account"));

    assert_eq!(server.publish_calls(), ["新品上市", "未确认"]);
}
