//! What `roundsman mcp guard` adds to a call, and the long form of its kill campaign.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use crate::{
    measure::percentile,
    support::{
        guard_campaign::{self, Harm},
        mcp::{McpClient, McpServer, guard_command, note},
        site::LOG_SINK,
        *,
    },
};

const CALLS: usize = 1000;
const KILLS: usize = 500;
/// The task has no checks, so that a call's time is only that of the guard and the daemon.
const TASK: &str = "[tasks.publish]\ntool = 'publish_content'\nkey = '{{ run.params.title }}'\nonce = true";

pub fn overhead() {
    let server = McpServer::start();
    let site = Site::new(&format!("{LOG_SINK}{TASK}"));
    let _daemon = site.start();

    let argv = server.stdio_command(&site);
    let mut direct = McpClient::connect(Command::new(&argv[0]).args(&argv[1..]));
    let mut guard = McpClient::connect(guard_command(&site, &["--"]).args(server.stdio_command(&site)));
    compare("stdio", |tool, arguments| direct.call(tool, arguments), &mut guard);

    // This client keeps its connection open, as the guard does.
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let post = |tool: &str, arguments: Value| {
        let params = json!({ "name": tool, "arguments": arguments });
        let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        RUNTIME.block_on(async { client.post(server.url()).json(&call).send().await?.json().await }).unwrap()
    };
    compare("HTTP", post, &mut McpClient::through_guard(&site, &server));
}

fn compare(transport: &str, mut call_directly: impl FnMut(&str, Value) -> Value, guard: &mut McpClient) {
    for (kind, tool) in [("an unguarded", "check_login_status"), ("a guarded", "publish_content")] {
        let direct = time_calls(|arguments| call_directly(tool, arguments));
        let through_guard = time_calls(|arguments| guard.call(tool, arguments));
        let added = |time: Duration| time.saturating_sub(direct.median).as_secs_f64() * 1000.0;
        println!(
            "  {transport}: {kind} call takes {:.2} ms longer (median), {:.2} ms (p99)",
            added(through_guard.median),
            added(through_guard.p99)
        );
    }
    println!("  {transport}: the guard has {:.1} MiB at the peak", guard.peak_memory_kib() as f64 / 1024.0);
}

struct Times {
    median: Duration,
    p99: Duration,
}

/// Each call has a new key, so that none is a replay.
fn time_calls(mut call: impl FnMut(Value) -> Value) -> Times {
    let mut times = Vec::new();
    for _ in 0..CALLS {
        let arguments = note(&format!("note {}", fastrand::u64(..)));
        let began = Instant::now();
        let response = call(arguments);
        times.push(began.elapsed());
        assert_eq!(response["result"]["isError"], false, "{response}");
    }
    Times { median: percentile(&mut times, 50), p99: percentile(&mut times, 99) }
}

/// Set `SEED` for other victims and moments.
pub fn kills() {
    let seed: u64 = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let outcome = guard_campaign::run(KILLS, seed);
    println!("  {KILLS} kills, seed {seed}: {outcome}");
    assert_eq!(outcome.harm, Harm::default());
}
