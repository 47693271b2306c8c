//! Seeded kills of a guard, the daemon or the MCP server, each at a random moment of a call, while agents retry.
//! The seed fixes the victims and the moments; what each kill interrupts is up to the machine.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{
    Daemon, Hook, Site, list,
    mcp::{McpClient, McpServer, Publishing, note},
    wait_for,
};

/// The tool takes this long before its post, and again before its answer.
const TOOL_PAUSE: Duration = Duration::from_millis(15);
/// The run of a guard that was killed is judged when its lease ends.
const LEASE: &str = "lease = '5s'";

#[derive(Debug, Clone, Copy)]
enum Victim {
    Guard,
    Daemon,
    Server,
}

/// The keys to which something happened that must never happen.
#[derive(Debug, Default, PartialEq)]
pub struct Harm {
    pub called_twice: Vec<String>,
    /// The tool was called or a person is needed, the key did not complete, and no alert says why.
    pub untold: Vec<String>,
    /// The key completed, or an agent was told of success, and there is no post.
    pub false_successes: Vec<String>,
}

pub struct Outcome {
    pub harm: Harm,
    calls_by_agents: usize,
    pub calls_of_the_tool: usize,
    /// How many keys ended in each state and reason.
    endings: BTreeMap<String, usize>,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Outcome { harm, calls_by_agents, calls_of_the_tool, endings } = self;
        write!(f, "{calls_by_agents} calls by agents, {calls_of_the_tool} of the tool; keys {endings:?}; {harm:?}")
    }
}

/// An agent that does not wait for one call before it makes the next.
struct Agent {
    client: McpClient,
    /// The keys of the calls that have had no response, by their ids.
    unanswered: BTreeMap<u64, String>,
}

impl Agent {
    fn start(site: &Site, server: &McpServer) -> Agent {
        Agent { client: McpClient::through_guard(site, server), unanswered: BTreeMap::new() }
    }
}

struct Campaign<'a> {
    site: &'a Site,
    server: &'a McpServer,
    daemon: Option<Daemon<'a>>,
    /// Each has a guard of its own.
    agents: [Agent; 2],
    calls_by_agents: usize,
    said_to_succeed: BTreeSet<String>,
}

impl Campaign<'_> {
    fn start_call(&mut self, agent: usize, key: &str) -> u64 {
        self.calls_by_agents += 1;
        let agent = &mut self.agents[agent];
        let id = agent.client.start_call("publish_content", note(key));
        agent.unanswered.insert(id, key.to_owned());
        id
    }

    fn call(&mut self, agent: usize, key: &str) {
        let id = self.start_call(agent, key);
        let response = self.agents[agent].client.response(id);
        self.record(agent, &response);
    }

    fn record(&mut self, agent: usize, message: &Value) {
        let Some(id) = message["id"].as_u64() else { return };
        let key = self.agents[agent].unanswered.remove(&id).expect("a call was answered twice");
        if message["result"].is_object() && message["result"]["isError"] != true {
            self.said_to_succeed.insert(key);
        }
    }

    /// Kills the victim, has the other agent retry the key during the outage, and starts the victim again.
    fn strike(&mut self, victim: Victim, key: &str, outage: Duration) {
        match victim {
            Victim::Guard => self.agents[0].client.child.kill().unwrap(),
            Victim::Daemon => self.daemon = None,
            Victim::Server => self.server.kill(),
        }
        self.start_call(1, key);
        sleep(outage);

        match victim {
            Victim::Guard => {
                while let Some(message) = self.agents[0].client.next_matching(|_| true) {
                    self.record(0, &message);
                }
                self.agents[0] = Agent::start(self.site, self.server);
            }
            Victim::Daemon => self.daemon = Some(self.site.start()),
            Victim::Server => self.server.restart(),
        }
    }

    /// Waits until every call has its response. A guard that leaves one unanswered fails the campaign.
    fn await_responses(&mut self) {
        for agent in 0..self.agents.len() {
            while let Some(&id) = self.agents[agent].unanswered.keys().next() {
                let response = self.agents[agent].client.response(id);
                self.record(agent, &response);
            }
        }
    }

    /// Waits until no run is live and every alert is out, and returns the latest attempt of each key.
    fn settled_runs(&self) -> Vec<Value> {
        let daemon = self.daemon.as_ref().unwrap();
        let runs = wait_for("every run to end", || {
            let runs = list(&daemon.api("GET", "runs?limit=5000", "").json()["runs"]).to_vec();
            runs.iter().all(|run| run["state"] != "executing" && run["state"] != "verifying").then_some(runs)
        });
        daemon.drains();
        runs
    }

    fn count(&self, runs: &[Value], alerts: &[Value]) -> Outcome {
        let calls = self.server.publish_calls();
        let posts = self.server.posts();
        let mut keys: BTreeSet<&str> = runs.iter().map(|run| run["key"].as_str().unwrap()).collect();
        keys.extend(calls.iter().chain(&self.said_to_succeed).map(String::as_str));

        let mut harm = Harm::default();
        let mut endings = BTreeMap::new();
        for key in keys {
            let run = runs.iter().find(|run| run["key"] == key).unwrap_or(&Value::Null);
            let times_called = calls.iter().filter(|title| *title == key).count();
            let is_completed = run["state"] == "completed";
            let is_owed_an_alert = run["state"] == "needs_human" || (times_called > 0 && !is_completed);
            let is_told = alerts.iter().any(|alert| alert["subject"] == key && alert["reason"] == run["reason"]);

            if times_called > 1 {
                harm.called_twice.push(key.to_owned());
            }
            if is_owed_an_alert && !(is_told && run["state"] == "needs_human") {
                harm.untold.push(format!("{key}: {} {}", run["state"], run["reason"]));
            }
            if (is_completed || self.said_to_succeed.contains(key)) && !posts.iter().any(|title| title == key) {
                harm.false_successes.push(key.to_owned());
            }
            let ending = super::lines(std::slice::from_ref(run), &["state", "reason"]).remove(0);
            *endings.entry(ending).or_default() += 1;
        }
        Outcome { harm, calls_by_agents: self.calls_by_agents, calls_of_the_tool: calls.len(), endings }
    }
}

/// Makes this many kills, a third of them of each victim, and then counts the harm.
pub fn run(kills: usize, seed: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut victims: Vec<Victim> =
        [Victim::Guard, Victim::Daemon, Victim::Server].into_iter().cycle().take(kills).collect();
    random.shuffle(&mut victims);

    let hook = Hook::new();
    let server = McpServer::start();
    server.set_publishing(Publishing::Slow(TOOL_PAUSE));
    let site = Site::new(&format!("{}{}", hook.sink("hook"), server.contract(LEASE)));
    let mut campaign = Campaign {
        site: &site,
        server: &server,
        daemon: Some(site.start()),
        agents: [Agent::start(&site, &server), Agent::start(&site, &server)],
        calls_by_agents: 0,
        said_to_succeed: BTreeSet::new(),
    };

    let key_of = |round: usize| format!("note {round}");
    for (round, victim) in victims.into_iter().enumerate() {
        // An undisturbed call shows how long one takes just now, so that the kills fall all over the next one.
        let began = Instant::now();
        campaign.call(0, &format!("calm {round}"));
        let length_of_a_call = began.elapsed();

        let key = key_of(round);
        campaign.start_call(0, &key);
        sleep(length_of_a_call.mul_f64(random.f64() * 1.1));
        campaign.strike(victim, &key, Duration::from_millis(random.u64(..100)));

        campaign.start_call(0, &key);
        campaign.start_call(random.usize(..2), &key_of(random.usize(..=round)));
    }
    campaign.await_responses();

    // A key that was wrongly freed shows only to an agent that asks for it after everything has settled.
    campaign.settled_runs();
    for round in 0..kills {
        campaign.call(0, &key_of(round));
    }
    let runs = campaign.settled_runs();
    campaign.count(&runs, &hook.alerts())
}
