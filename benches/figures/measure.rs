use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use crate::support::Site;

pub const REPEATS: usize = 3;

/// The user and system time of a process and all its threads.
pub fn cpu(process: u32) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let ticks =
        stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap());
    Duration::from_millis(ticks.sum::<u64>() * 10)
}

pub fn percentile<T: Ord + Copy>(values: &mut [T], percent: usize) -> T {
    values.sort_unstable();
    values[((values.len() * percent).div_ceil(100)).saturating_sub(1)]
}

/// The median wall time of a command, and its highest peak of resident memory, from GNU time.
pub fn cost(site: &Site, args: &[&str], code: i32, prepare: impl Fn()) -> String {
    let (mut times, mut peak) = (Vec::new(), 0);
    for _ in 0..REPEATS {
        prepare();
        let mut command = std::process::Command::new("/usr/bin/time");
        command
            .args([
                "--quiet",
                "--format=%M",
                "--output=peak",
                env!("CARGO_BIN_EXE_roundsman"),
                "--config=roundsman.toml",
            ])
            .args(args);
        let began = Instant::now();
        let status = command
            .current_dir(site.path(""))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .expect("GNU time is not installed");
        times.push(began.elapsed());
        assert_eq!(status.code(), Some(code));
        peak = peak.max(site.read("peak").trim().parse::<u64>().unwrap() / 1024);
    }
    format!("{:.2} s, {peak} MiB", percentile(&mut times, 50).as_secs_f64())
}
